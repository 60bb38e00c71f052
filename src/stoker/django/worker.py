"""The TARGET of `manage.py stoker`. Each worker and job process imports this module, which sets up Django."""

import logging
import os

import django

from stoker.django import project

django.setup()
_task_logger = logging.getLogger("django.tasks")
if _task_logger.level == logging.NOTSET:
    _task_logger.setLevel(logging.WARNING)  # Stoker already logs the start and end of each run.
_alias = os.environ.get(project.BACKEND_ENVIRONMENT_VARIABLE) or project.get_default_alias()
project.import_tasks(_alias)
app = project.get_app(_alias)
