import html
import json
import re
from datetime import UTC, datetime

import flask
import httpx

from jobpool.web import Dashboard, User
from support.waiting import until


class Visitor:
    """Uses a dashboard as a browser without JavaScript would."""

    def __init__(self, http, root, origin):
        self.http, self.root, self.origin = http, root, origin

    @classmethod
    def in_flask(cls, app, name, **role):
        site = flask.Flask("site")
        blueprint = Dashboard(app).flask(lambda request: User(name, **role))
        site.register_blueprint(blueprint, url_prefix="/ops")
        return cls(site.test_client(), "/ops", "http://localhost")

    @classmethod
    def by_link(cls, link):
        origin = link.partition("/?")[0]
        http = httpx.Client(base_url=origin, trust_env=False, timeout=30)
        http.get(link)
        return cls(http, "", origin)

    def get(self, page, status=200):
        return self._ask(self.http.get, page, status)

    def post(self, page, form, status=200, headers=None):
        headers = {"Origin": self.origin} if headers is None else headers
        return self._ask(self.http.post, page, status, data=form, headers=headers)

    def _ask(self, method, page, status, **request):
        response = method(
            self.root + page.removeprefix(self.root), follow_redirects=True, **request
        )
        assert response.status_code == status, words(response.text)
        return Page(self, response.text)


class Page:
    def __init__(self, visitor, source):
        self.visitor, self.source = visitor, source
        self.text = words(source)

    def follow(self, label, number=0):
        links = re.findall(r"<a ([^>]*)>(.*?)</a>", self.source, re.DOTALL)
        found = [attributes(link)["href"] for link, inner in links if label in words(inner)]
        return self.visitor.get(found[number])

    def buttons(self, label):
        """For each, the address and the fields that pressing it sends."""
        found = []
        for form, body in re.findall(r"<form([^>]*)>(.*?)</form>", self.source, re.DOTALL):
            hidden = map(attributes, re.findall(r'<input type="hidden"([^>]*)>', body))
            fields = {}
            for field in hidden:
                fields.setdefault(field["name"], []).append(field["value"])
            for button, inner in re.findall(r"<button([^>]*)>(.*?)</button>", body, re.DOTALL):
                if words(inner) == label:
                    own = attributes(button)
                    sent = fields | ({own["name"]: own["value"]} if "name" in own else {})
                    found.append((own.get("formaction") or attributes(form)["action"], sent))
        return found

    def press(self, label, number=0, ticking=()):
        address, fields = self.buttons(label)[number]
        boxes = re.findall(r'<input type="checkbox" name="ref" value="([^"]*)"', self.source)
        ticked = {"ref": [boxes[place] for place in ticking]} if ticking else {}
        return self.visitor.post(address, fields | ticked)


def words(source):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", source)).split())


def attributes(tag):
    return {name: html.unescape(value) for name, value in re.findall(r'([\w-]+)="([^"]*)"', tag)}


def add_failure(redis, job="jobs.charge", args=(), exception="KeyError", error="no", **more):
    record = {
        "failed_at": f"{datetime.now(UTC):%Y/%m/%d %H:%M:%S} UTC",
        "payload": {"class": job, "args": args},
        "exception": exception,
        "error": error,
        "backtrace": ["/srv/shop/jobs.py:7:in charge"],
        "queue": "default",
    }
    redis.rpush("resque:failed", json.dumps(record | more))


def start_web(site, *arguments, **options):
    """Start `jobpool web`. Returns the process and the link that it prints."""
    process = site.spawn("web", "--bind", "127.0.0.1:0", *arguments, **options)
    return process, until(lambda: re.search(r"Dashboard: (\S+)\n", site.log()))[1]
