import urllib.error
import urllib.request

from support.server import free_port


class Web:
    def __init__(self):
        self.port = free_port()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path):
        try:
            reply = self._opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=20)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.read().decode()
