"""A small JSON API: list books, add one, and lend it once."""

import json

from django.db import connection
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from books.models import Book


@require_GET
def health(request: HttpRequest) -> JsonResponse:
    connection.ensure_connection()
    return JsonResponse({"status": "ok"})


@require_http_methods(["GET", "POST"])
def books(request: HttpRequest) -> JsonResponse:
    if request.method == "GET":
        return JsonResponse({"books": list(Book.objects.order_by("id").values())})
    try:
        title = json.loads(request.body)["title"]
    except (ValueError, KeyError, TypeError):
        title = None
    if not isinstance(title, str) or not 0 < len(title) <= 200:
        return JsonResponse({"error": "send a title of up to 200 characters"}, status=400)
    book, is_new = Book.objects.get_or_create(title=title)
    return JsonResponse({"id": book.pk, "title": book.title}, status=201 if is_new else 200)


@require_POST
def lend(request: HttpRequest, book_id: int) -> JsonResponse:
    get_object_or_404(Book, pk=book_id)
    if not Book.objects.filter(pk=book_id, is_lent=False).update(is_lent=True):
        return JsonResponse({"error": "the book is out"}, status=409)
    return JsonResponse({"id": book_id, "is_lent": True})
