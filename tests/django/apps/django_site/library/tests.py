"""Tests for `manage.py test`, which must not read or modify the real database."""

from django.tasks import TaskResultStatus
from django.test import TestCase, TransactionTestCase

from library import tasks
from library.models import Book
from stoker.django import app
from stoker.testing import Harness


class TaskTests(TestCase):
    def test_enqueued_task_can_be_refreshed(self):
        result = tasks.echo.enqueue(1)

        result.refresh()

        self.assertEqual(result.status, TaskResultStatus.READY)

    def test_jobs_in_real_database_are_not_visible(self):
        tasks.echo.enqueue(1)

        self.assertFalse(app.jobs.list(name="library.tasks.fail"))

    def test_harness_runs_tasks_on_test_data(self):
        with Harness(app) as harness:
            Book.objects.create(title="Emma")
            result = tasks.add_book.enqueue("Persuasion")

            harness.advance(days=1)
            result.refresh()

            self.assertEqual(result.status, TaskResultStatus.SUCCESSFUL)
            self.assertEqual([job.result for job in harness.enqueued(tasks.count_books_nightly)], [2])
            self.assertEqual(harness.enqueued(tasks.add_book)[0].args, {"title": "Persuasion"})


class FlushTests(TransactionTestCase):
    """The two tests are identical, so the second fails unless Django's flush deletes the job of the first."""

    def check_no_earlier_job_remains(self):
        tasks.count_books.enqueue()

        self.assertEqual(len(app.jobs.list(name="library.tasks.count_books")), 1)

    def test_first_test_sees_only_its_job(self):
        self.check_no_earlier_job_remains()

    def test_second_test_sees_only_its_job(self):
        self.check_no_earlier_job_remains()
