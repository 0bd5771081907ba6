from django.urls import path
from shop import views

urlpatterns = [
    path("orders/", views.place_order),
    path("orders/<uuid:id>/", views.show_order),
    path("orders/<uuid:id>/refund/", views.ask_for_refund),
]
