"""A small Hugging Face Hub in memory, on 127.0.0.1, for the real clients to talk to.

with LoopbackHub() as hub:
    hub.add_repo("user/model", folder)
    subprocess.run(command, env=os.environ | hub.env(home))  # or: with hub.in_process(home): ...
"""

import base64
import hashlib
import json
import os
import re
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from unittest import mock
from urllib.parse import parse_qs, unquote, urlsplit

USER = "user"
LFS_SUFFIXES = (".safetensors", ".bin", ".parquet", ".onnx", ".model", ".jpg", ".png")
DATE = "2025-01-01T00:00:00.000Z"


class Refusal(Exception):
    def __init__(self, status, message, code=None, headers=(), **body):
        headers = {"X-Error-Message": message, **dict(headers), **({"X-Error-Code": code} if code else {})}
        self.reply = status, {"error": message, **body}, headers


@dataclass
class Repo:
    id: str
    type: str
    private: bool
    commits: dict = field(default_factory=dict)  # sha -> {path: bytes}
    branches: dict = field(default_factory=dict)  # name -> sha

    def commit(self, files, branch="main"):
        sha = hashlib.sha1(repr((self.id, len(self.commits), sorted(files.items()))).encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha

    def sha(self, revision):
        sha = self.branches.get(revision, revision)
        if sha not in self.commits:
            raise Refusal(404, "Revision not found", "RevisionNotFound")
        return sha

    def files(self, revision):
        return self.commits[self.sha(revision)]


class LoopbackHub:
    """One user, named "user", whose token may read private repos and write everywhere. An id names one repo only."""

    token = "hf_loopback"

    def __init__(self):
        self.requests = []  # (method, path without the query)
        self.refused = []  # URLs on other hosts that a client wanted; none is passed on
        self.fail_commits = False
        self.repos = {}
        self._lfs = {}
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_repo(self, repo_id, folder, repo_type="model", private=False):
        """Make the folder's files the head of main, in a new repo or on top of an old one, and return the sha."""
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        repo = self.repos.setdefault(repo_id, Repo(repo_id, repo_type, private))
        return repo.commit({path.relative_to(folder).as_posix(): path.read_bytes() for path in paths})

    def files(self, repo_id, revision="main"):
        return dict(self.repos[repo_id].files(revision))

    def head(self, repo_id):
        return self.repos[repo_id].sha("main")

    def env(self, home):
        """Variables to lay over os.environ, so that a subprocess uses this Hub alone and caches under `home`."""
        # No variable turns off the dataset viewer, which has a host of its own. As the proxy for every other host,
        # this server gets such requests and refuses them.
        proxies = {"http_proxy": self.url, "https_proxy": self.url, "all_proxy": self.url, "no_proxy": "127.0.0.1"}
        return {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": self.token,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(Path(home, "hub")),
            "HF_DATASETS_CACHE": str(Path(home, "datasets")),
            "HF_TOKEN_PATH": str(Path(home, "token")),
            "HF_HUB_OFFLINE": "0",
            "HF_DATASETS_OFFLINE": "0",
            "TRANSFORMERS_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
        }

    @contextmanager
    def in_process(self, home):
        """Point this process's clients here, by patching what they read from the environment at import."""
        import datasets
        import huggingface_hub
        from huggingface_hub import constants, hf_api
        from transformers.utils.hub import hf_api as transformers_api

        env = self.env(home)
        settings = {
            constants: {
                "ENDPOINT": self.url,
                "HUGGINGFACE_CO_URL_TEMPLATE": self.url + "/{repo_id}/resolve/{revision}/{filename}",
                "HF_HUB_OFFLINE": False,
                "HF_HUB_DISABLE_XET": True,
                "HF_HUB_DISABLE_TELEMETRY": True,
                **{name: env[name] for name in ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH")},
            },
            # The instance behind huggingface_hub.create_repo and its like.
            hf_api.api: {"endpoint": self.url},
            transformers_api(): {"endpoint": self.url},
            datasets.config: {
                "HF_ENDPOINT": self.url,
                "HUB_DATASETS_URL": self.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
                "HF_DATASETS_CACHE": Path(home, "datasets"),
                "DOWNLOADED_DATASETS_PATH": Path(home, "datasets", "downloads"),
                "HF_HUB_OFFLINE": False,
                "HF_UPDATE_DOWNLOAD_COUNTS": False,
                "USE_PARQUET_EXPORT": False,
            },
        }
        with ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, env))
            for target, values in settings.items():
                stack.enter_context(mock.patch.multiple(target, **values))
            # The shared session keeps the proxies it started with, and the file system keeps its listings.
            for forget in (huggingface_hub.close_session, huggingface_hub.HfFileSystem.clear_instance_cache):
                forget()
                stack.callback(forget)
            yield self


_ID = r"(?P<id>[^/]+/[^/]+)"
_API = rf"/api/(?P<type>model|dataset)s/{_ID}"
_SITE = rf"(?:/(?P<type>dataset)s)?/{_ID}"
_REVISION = r"(?P<revision>[^/]+)"
_ROUTES = [
    ("GET", "/api/whoami-v2", "whoami"),
    ("POST", "/api/validate-yaml", "validate_yaml"),
    ("POST", "/api/repos/create", "create_repo"),
    ("GET", rf"{_API}(?:/revision/{_REVISION})?", "info"),
    ("GET", rf"{_API}/tree/{_REVISION}(?:/(?P<folder>.*))?", "tree"),
    ("GET", rf"{_API}/commits/{_REVISION}", "history"),
    ("POST", rf"{_API}/paths-info/{_REVISION}", "paths_info"),
    ("POST", rf"{_API}/branch/(?P<branch>[^/]+)", "create_branch"),
    ("POST", rf"{_API}/preupload/{_REVISION}", "preupload"),
    ("POST", rf"{_API}/commit/(?P<branch>[^/]+)", "commit"),
    ("POST", rf"{_SITE}\.git/info/lfs/objects/batch", "lfs_batch"),
    ("PUT", "/lfs", "lfs_put"),
    ("GET", rf"{_SITE}/resolve/{_REVISION}/(?P<name>.+)", "download"),
]


class _Handler(BaseHTTPRequestHandler):
    """Each route returns a body (bytes or JSON), or (status, body, headers), or raises a Refusal."""

    def serve(self):
        self.hub = self.server.hub
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.signed_in = self.headers.get("Authorization") == f"Bearer {self.hub.token}"
        try:
            with self.hub._lock:
                reply = self.route()
        except Refusal as refusal:
            reply = refusal.reply
        status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json", **headers}
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = serve

    def log_message(self, *_):
        pass

    def route(self):
        if not self.path.startswith("/"):
            self.hub.refused.append(self.path)
            raise Refusal(403, "The loopback Hub reaches no other host")
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.hub.requests.append((self.command, url.path))
        for method, pattern, name in _ROUTES:
            if method == self.command.replace("HEAD", "GET") and (match := re.fullmatch(pattern, url.path)):
                arguments = {key: unquote(value) for key, value in match.groupdict().items() if value}
                if "id" in arguments:
                    arguments["repo"] = self.find(arguments.pop("id"), arguments.pop("type", "model"))
                return getattr(self, name)(**arguments)
        # An id with no owner, such as a mistyped folder, matches no route.
        if re.fullmatch(r"/api/(model|dataset)s/[^/]+(/(revision|tree)/.+)?|(/datasets)?/[^/]+/resolve/.+", url.path):
            self.find(None, None)
        raise Refusal(400, f"The loopback Hub has no route for {self.command} {url.path}")

    def find(self, repo_id, repo_type):
        repo = self.hub.repos.get(repo_id)
        if repo is None or repo.type != repo_type or (repo.private and not self.signed_in):
            raise Refusal(404 if self.signed_in else 401, "Repository not found", "RepoNotFound")
        return repo

    def need_token(self):
        if not self.signed_in:
            raise Refusal(401, "Invalid credentials in Authorization header")

    def url_of(self, repo):
        return f"{self.hub.url}/{'datasets/' if repo.type == 'dataset' else ''}{repo.id}"

    def whoami(self):
        self.need_token()
        return {"type": "user", "name": USER, "orgs": [], "auth": {"accessToken": {"role": "write"}}}

    def validate_yaml(self):
        return {"errors": [], "warnings": []}

    def create_repo(self):
        self.need_token()
        wish = json.loads(self.body)
        repo_id = f"{wish['organization'] or USER}/{wish['name']}"
        repo = Repo(repo_id, wish.get("type", "model"), wish.get("visibility") == "private")
        if repo_id in self.hub.repos:
            raise Refusal(409, "You already created this repo", url=self.url_of(repo))
        repo.commit({})
        self.hub.repos[repo_id] = repo
        return {"url": self.url_of(repo)}

    def create_branch(self, repo, branch):
        self.need_token()
        if branch in repo.branches:
            raise Refusal(409, "Reference already exists")
        repo.branches[branch] = repo.sha(json.loads(self.body).get("startingPoint", "main"))
        return {}

    def info(self, repo, revision="main"):
        siblings = [{"rfilename": name} for name in repo.files(revision)]
        about = {"id": repo.id, "private": repo.private, "lastModified": DATE, "tags": []}
        return {**about, "sha": repo.sha(revision), "siblings": siblings}

    def history(self, repo, revision):
        """Newest first."""
        shas = list(repo.commits)
        about = {"authors": [], "date": DATE, "title": "", "message": ""}
        return [{"id": sha, **about} for sha in shas[shas.index(repo.sha(revision)) :: -1]]

    def tree(self, repo, revision, folder=""):
        recursive = self.query.get("recursive", [""])[0].lower() == "true"
        entries, root = _entries(repo.files(revision)), PurePosixPath(folder)
        if folder and entries.get(str(root), {}).get("type") != "directory":
            raise Refusal(404, "Entry not found", "EntryNotFound")
        depth = None if recursive else 1
        return [entry for name, entry in entries.items() if root in PurePosixPath(name).parents[:depth]]

    def paths_info(self, repo, revision):
        entries = _entries(repo.files(revision))
        return [entries[name] for name in parse_qs(self.body.decode()).get("paths", []) if name in entries]

    def download(self, repo, revision, name):
        headers = {"X-Repo-Commit": repo.sha(revision)}
        if (content := repo.files(revision).get(name)) is None:
            raise Refusal(404, "Entry not found", "EntryNotFound", headers)
        headers["ETag"] = f'"{_oid(name, content)}"'
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start = int(span[1])
            part = content[start : int(span[2] or len(content)) + 1]
            return 206, part, {**headers, "Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"}
        return 200, content, headers

    def preupload(self, repo, revision):
        self.need_token()
        old = repo.files(revision)
        return {
            "files": [
                {
                    "path": name,
                    "uploadMode": "lfs" if name.endswith(LFS_SUFFIXES) else "regular",
                    "shouldIgnore": False,
                    # The client leaves out files that have not changed.
                    "oid": _oid(name, old[name]) if name in old else None,
                }
                for name in (file["path"] for file in json.loads(self.body)["files"])
            ]
        }

    def lfs_batch(self, repo):
        self.need_token()
        actions = {"upload": {"href": f"{self.hub.url}/lfs"}}
        return {"transfer": "basic", "objects": [{**o, "actions": actions} for o in json.loads(self.body)["objects"]]}

    def lfs_put(self):
        self.hub._lfs[hashlib.sha256(self.body).hexdigest()] = self.body
        return {}

    def commit(self, repo, branch):
        self.need_token()
        if self.hub.fail_commits:
            raise Refusal(403, "Commits are switched off")
        files = dict(repo.files(branch))
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            match line["key"]:
                case "file":
                    files[value["path"]] = base64.b64decode(value["content"])
                case "lfsFile":
                    files[value["path"]] = self.hub._lfs[value["oid"]]
                case "deletedFile" | "deletedFolder":
                    files = {k: v for k, v in files.items() if not PurePosixPath(k).is_relative_to(value["path"])}
        sha = repo.commit(files, branch)
        return {"commitOid": sha, "commitUrl": f"{self.url_of(repo)}/commit/{sha}"}


def _oid(name, content):
    """The hash that the Hub knows a file by: SHA-256 in LFS, otherwise git's."""
    if name.endswith(LFS_SUFFIXES):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _entries(files):
    """Every file and folder, by path, as the Hub lists it."""
    entries = {}
    for name, content in sorted(files.items()):
        for folder in map(str, PurePosixPath(name).parents[:-1]):
            entries[folder] = {"type": "directory", "path": folder, "oid": "0" * 40}
        entries[name] = {"type": "file", "path": name, "oid": _oid(name, content), "size": len(content)}
    return entries
