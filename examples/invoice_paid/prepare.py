"""Stores the category and the template that the workflow uses: python prepare.py SERVER_URL

The variable API_KEY holds an admin's key, from `workfile keys create --role admin`.
"""

import os
import sys

import httpx

AMOUNT = "{{ amount_cents | divided_by: 100.0 }}"

api = httpx.Client(base_url=f"{sys.argv[1]}/v1", headers={"Authorization": f"Bearer {os.environ['API_KEY']}"})
category = {"key": "billing", "name": "Billing", "default_channels": ["in_app", "email", "sms"]}
api.post("/preferences/categories", json=category).raise_for_status()
email = {
    "key": "invoice",
    "name": "Invoice",
    "subject_template": "Your payment for invoice {{ invoice_id }}",
    "html_body_template": "<p>Hello {{ user.name }}, we are processing your payment of " + AMOUNT + ".</p>",
}
template = api.post("/templates", json=email).raise_for_status().json()
for channel, text in {
    "in_app": "We are processing your payment of " + AMOUNT + ".",
    "sms": "Your payment for invoice {{ invoice_id }} has not settled.",
}.items():
    api.put(f"/templates/{template['id']}/bodies/{channel}", json={"text_template": text}).raise_for_status()
