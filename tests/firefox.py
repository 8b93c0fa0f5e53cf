"""Drives the system's Firefox by Marionette, as Playwright needs a build of its own."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

_SECONDS_TO_ANSWER = 60
_PREFERENCES = {
    "marionette.port": 0,  # Firefox picks one, and writes it into the profile.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
}
_NOTE_ERRORS = """<script>
const errors = [];
addEventListener("error", (event) => errors.push(event.message));
addEventListener("unhandledrejection", (event) => errors.push(String(event.reason)));
addEventListener("securitypolicyviolation", (event) => errors.push(event.blockedURI));
</script>"""


class Firefox:
    def __init__(self, stream, folder):
        self._stream = stream
        self._folder = folder
        self._receive()  # Its greeting.
        self.send("NewSession")

    def _receive(self):
        """A message is its length, a colon, and JSON."""
        length = b""
        while (byte := self._stream.read(1)).isdigit():
            length += byte
        return json.loads(self._stream.read(int(length)))

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result

    def open(self, path):
        """Opens a copy, in which `errors` lists what went wrong in the scripts."""
        copy = self._folder / f"{path.parent.name}-{path.name}"
        page = path.read_text(encoding="utf-8")
        copy.write_text(page.replace("<body>", f"<body>{_NOTE_ERRORS}", 1), encoding="utf-8")
        self.send("Navigate", url=copy.as_uri())

    def evaluate(self, expression):
        script = "return window.eval(arguments[0])"
        return self.send("ExecuteScript", script=script, args=[expression])["value"]


@contextmanager
def firefox(folder):
    path = shutil.which("firefox") or shutil.which("firefox-esr")
    if not path:
        pytest.skip("Firefox is not on the PATH")
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in _PREFERENCES.items()]
    (folder / "user.js").write_text("\n".join(lines), encoding="utf-8")
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            address = ("127.0.0.1", _port(folder / "MarionetteActivePort"))
            with socket.create_connection(address, _SECONDS_TO_ANSWER) as connection:
                yield Firefox(connection.makefile("rwb"), folder)
        finally:
            process.kill()


def _port(file):
    deadline = time.monotonic() + _SECONDS_TO_ANSWER
    while not (file.exists() and file.read_text()):
        assert time.monotonic() < deadline, "Firefox did not start"
        time.sleep(0.05)
    return int(file.read_text())
