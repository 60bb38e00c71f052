"""The model that the tasks read and write."""

from django.db import models


class Book(models.Model):
    title = models.TextField()
