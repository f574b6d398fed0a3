from django.db import models


class Book(models.Model):
    title: "models.CharField[str, str]" = models.CharField(max_length=200, unique=True)
    is_lent: "models.BooleanField[bool, bool]" = models.BooleanField(default=False)
