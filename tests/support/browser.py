"""A page in headless Chromium, driven through its DevTools pipe."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager

from support.lab import need

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    # It does not start as root otherwise.
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


@contextmanager
def chromium():
    binary = shutil.which(os.environ.get("PARLATORY_CHROMIUM", "chromium"))
    need("chromium", binary)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # It reads commands on descriptor 3, and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        with subprocess.Popen(
            [*shell, binary, *FLAGS, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # It has no use for the desktop's buses.
            env=os.environ
            | {f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ["SYSTEM", "SESSION"]},
            start_new_session=True,
        ) as process:
            try:
                yield Page(process)
            finally:
                os.killpg(process.pid, signal.SIGKILL)


class Page:
    def __init__(self, process):
        self.process, self.pending, self.sent, self.session = process, b"", 0, {}
        # Errors, breaches of the security policy, and whatever the page tried to fetch.
        self.complaints = []
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ["Page", "Runtime", "Log", "Network"]:
            self.send(f"{domain}.enable")
        self.resize(1280, 900)

    def receive(self):
        while b"\0" not in self.pending:
            more = self.process.stdout.read1()
            assert more, "Chromium has exited"
            self.pending += more
        message, self.pending = self.pending.split(b"\0", 1)
        message = json.loads(message)
        event, facts = message.get("method"), message.get("params")
        fetched = event == "Network.requestWillBeSent" and facts["type"] != "Document"
        if fetched or event in ["Runtime.exceptionThrown", "Log.entryAdded"]:
            self.complaints.append(facts)
        return message

    def send(self, method, **params):
        self.sent += 1
        command = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != self.sent:
            pass
        assert "error" not in message, message
        return message["result"]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def open(self, path):
        self.complaints.clear()
        self.send("Page.navigate", url=path.as_uri())
        while self.receive().get("method") != "Page.loadEventFired":
            pass
        self.settle()

    def __call__(self, script):
        """The value of some JavaScript, which the page's security policy does not bind."""
        ran = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in ran, ran
        return ran["result"].get("value")

    def settle(self):
        self("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert not self.complaints

    def texts(self, selector):
        return self(f"[...document.querySelectorAll({selector!r})].map((it) => it.innerText)")

    def text(self, selector="main"):
        return "\n".join(self.texts(selector))

    def point(self, selector, across=0.5, down=0.5, index=0, click=False):
        """Moves the mouse to a place on an element, given in shares of its size."""
        element = f"document.querySelectorAll({selector!r})[{index}]"
        self(f"{element}.scrollIntoView({{block: 'nearest'}})")
        box = self(f"{element}.getBoundingClientRect().toJSON()")
        at = {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}
        self.send("Input.dispatchMouseEvent", type="mouseMoved", **at)
        for event in ["mousePressed", "mouseReleased"] if click else []:
            self.send("Input.dispatchMouseEvent", type=event, button="left", clickCount=1, **at)
        self.settle()

    def click(self, selector, **where):
        self.point(selector, **where, click=True)

    def tab(self, name):
        """Goes to one of the page's views, and gives its text."""
        self.click(f"#tabs a[href='#{name}']")
        return self.text()

    def search(self, text):
        self.click("input[type=search]")
        self("document.activeElement.select()")
        self.send("Input.insertText", text=text)
        self.settle()
