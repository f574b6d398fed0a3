from django.urls import path

from books import views

urlpatterns = [
    path("healthz", views.health),
    path("books", views.books),
    path("books/<int:book_id>/loan", views.lend),
]
