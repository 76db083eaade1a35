"""Use the shop: "use.py stock", "use.py visit SITE ROUND", or "use.py load SITE STOP_FILE"."""

import secrets
import sys
import time
from pathlib import Path

import django
from django.core.management import call_command
from django.db import transaction
from django.test import Client


def model(name):
    return django.apps.apps.get_model(name)


def add_product(title):
    kind, _ = model("catalogue.ProductClass").objects.get_or_create(name="Books")
    partner, _ = model("partner.Partner").objects.get_or_create(name="Press")
    # The description is too random to be compressed, so it is stored out of line.
    product = model("catalogue.Product").objects.create(
        title=title, upc=title, product_class=kind, description=secrets.token_hex(8000)
    )
    product.stockrecords.create(partner=partner, partner_sku=title, price=10, num_in_stock=100)
    return product


def stock():
    call_command("migrate", verbosity=0)
    model("auth.User").objects.create_superuser("boss", "boss@example.org", "password")
    for number in range(3):
        add_product(f"book {number}")


def expect(status, response):
    assert response.status_code == status, response.content[:2000]


def visit(site, number):
    """Each site does the same, to the same product and for the same new customer."""
    product = model("catalogue.Product").objects.get(upc=f"book {number}")
    expect(200, Client().get(product.get_absolute_url()))

    model("auth.User").objects.create_user(f"ann {number}", f"ann{number}@example.org", site)

    customer = Client()
    password = secrets.token_hex(8)
    form = {"email": f"{site}{number}@example.org", "password1": password, "password2": password}
    expect(302, customer.post("/accounts/register/", form))
    expect(200, customer.get(product.get_absolute_url()))
    expect(302, customer.post(f"/basket/add/{product.pk}/", {"quantity": 1}))

    boss = Client()
    boss.force_login(model("auth.User").objects.get(username="boss"))
    expect(302, boss.post("/admin/auth/group/add/", {"name": f"staff {number} of {site}"}))

    model("catalogue.Product").objects.filter(pk=product.pk).update(title=f"sold at {site}")
    add_product(f"new {number} at {site}")


def load(site, stop):
    """Register users and log them in.  Each request reads, and then writes."""
    from django.contrib.sessions.backends.db import SessionStore

    users, requests = model("auth.User").objects, 0
    while not Path(stop).exists():
        with transaction.atomic():
            name = f"{site} {users.filter(first_name=site).count()}"
            users.bulk_create([users.model(username=name, first_name=site)])
            SessionStore().create()
        users.filter(pk=users.order_by("pk")[0].pk).update(last_name=name)
        requests += 1
        time.sleep(0.01)
    print(f"{requests} requests at {site}")


if __name__ == "__main__":
    django.setup()
    {"stock": stock, "visit": visit, "load": load}[sys.argv[1]](*sys.argv[2:])
