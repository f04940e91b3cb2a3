"""Run in a network namespace of its own: a service on an address other than loopback, behind a TLS proxy.

Usage: behind_a_proxy.py RUN FOLDER. Prints what a client and a browser get, as JSON.
"""

import asyncio
import http.client
import json
import shutil
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

SERVICE, PROXY, TOKEN = "192.0.2.1", "192.0.2.2", "secret"
run, folder = sys.argv[1], Path(sys.argv[2])


async def relay(client_reader, client_writer):
    """As a usual proxy does, it serves under a path of its own, and puts the service's address in `Host`."""
    with suppress(OSError, asyncio.IncompleteReadError):
        first, *lines = (await client_reader.readuntil(b"\r\n\r\n")).decode().splitlines()[:-1]
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        headers |= {"host": f"{SERVICE}:8000", "connection": "close", "x-forwarded-proto": "https"}
        lines = [first.replace(" /graphs/", " /", 1), *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        reader, writer = await asyncio.open_connection(SERVICE, 8000)
        writer.write(
            "\r\n".join(lines).encode() + await client_reader.readexactly(int(headers.get("content-length", 0)))
        )
        client_writer.write(await reader.read())
        await client_writer.drain()
        writer.close()
    client_writer.close()


async def proxy():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    await (await asyncio.start_server(relay, PROXY, 8443, ssl=context)).serve_forever()


def status_of(route, headers=None, body=None):
    connection = http.client.HTTPSConnection(
        PROXY, 8443, context=ssl.create_default_context(cafile=folder / "certificate.pem")
    )
    connection.request("POST" if body else "GET", f"/graphs{route}", body, headers or {})
    return connection.getresponse().status


def review_in_a_browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--no-proxy-server"]
        )
        page = browser.new_page(ignore_https_errors=True)
        page.goto(f"https://{PROXY}:8443/graphs/?review=facts&relation=knows")
        page.locator("#token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#queue > li").first).to_be_focused(timeout=60_000)
        page.keyboard.press("a")
        expect(page.locator(".accepted")).to_have_count(1, timeout=60_000)
        return page.locator("#tally").inner_text()


for command in ("link set lo up", f"address add {SERVICE}/32 dev lo", f"address add {PROXY}/32 dev lo"):
    subprocess.run(["ip", *command.split()], check=True)
request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=proxy -addext subjectAltName=IP:{PROXY}"
request += " -keyout key.pem -out certificate.pem"
subprocess.run(["openssl", *request.split()], cwd=folder, check=True, capture_output=True)
threading.Thread(target=asyncio.run, args=(proxy(),), daemon=True).start()
with subprocess.Popen(
    [sys.executable, "-m", "kg_dist", "serve", run, "--host", SERVICE, "--token", TOKEN, "--edits"]
) as service:
    try:
        while service.poll() is None:
            with suppress(OSError, http.client.HTTPException):
                if status_of("/health") == 200:
                    break
            time.sleep(0.2)
        bearer, edit = (
            {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"},
            '{"add": [["a", "knows", "b"]]}',
        )
        foreign = bearer | {"Origin": "https://example.org", "Sec-Fetch-Site": "cross-site"}
        statuses = [
            status_of("/"),
            status_of("/graph"),
            status_of("/graph", bearer),
            status_of("/facts", foreign, edit),
        ]
        print(json.dumps({"statuses": statuses, "tally": review_in_a_browser()}))
    finally:
        service.terminate()
