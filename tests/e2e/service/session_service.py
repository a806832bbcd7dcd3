"""agentbox.v1.SessionService, health and reflection, with allowed.test and *.example.test."""

import hashlib
import random
import unittest
from collections.abc import Iterator
from queue import SimpleQueue

import agentbox_pb2 as pb
import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from plain import UNKNOWN, Box, Case, channel, sessions
from support import ALLOWED, BLOCKED, FIRST, eventually

MIB = 1 << 20


class Run:
    """One call of Run, whose requests stay open until `finish`."""

    def __init__(self, box: Box, *argv: str, **fields: object) -> None:
        self.requests: SimpleQueue[pb.RunRequest | None] = SimpleQueue()
        self.send(start=pb.Start(session_id=box.id, argv=argv, **fields))
        self.call = sessions.Run(iter(self.requests.get, None))
        self.stdout = self.stderr = b""

    def send(self, **request: object) -> None:
        self.requests.put(pb.RunRequest(**request))

    def receive(self) -> pb.RunResponse:
        response = next(self.call)
        self.stdout += response.stdout
        self.stderr += response.stderr
        return response

    def until(self, text: bytes) -> None:
        while text not in self.stdout:
            assert not self.receive().HasField("exit"), (self.stdout, self.stderr)

    def wait(self) -> pb.Exit:
        while not (response := self.receive()).HasField("exit"):
            pass
        assert not list(self.call)
        return response.exit

    def finish(self) -> pb.Exit:
        self.requests.put(None)
        return self.wait()


def file(box: Box, path: str) -> pb.File:
    return pb.File(session_id=box.id, path=path)


def upload(box: Box, path: str, data: bytes, *, end: bool = True) -> int:
    requests = [pb.UploadRequest(file=file(box, path))]
    requests += [pb.UploadRequest(data=data[at : at + MIB]) for at in range(0, len(data), MIB)]
    requests += [pb.UploadRequest(end=True)] if end else []
    return sessions.Upload(iter(requests)).size


def download(box: Box, path: str) -> bytes:
    responses = sessions.Download(pb.DownloadRequest(file=file(box, path)))
    return b"".join(response.data for response in responses)


def listing(box: Box, path: str) -> list[pb.FileEntry]:
    return list(sessions.ListFiles(pb.ListFilesRequest(folder=file(box, path))).entries)


def set_policy(box: Box, *hosts: str) -> None:
    sessions.SetPolicy(pb.SetPolicyRequest(session_id=box.id, allowed_hosts=hosts))


def watch(box: Box) -> Iterator[pb.WatchEventsResponse]:
    return sessions.WatchEvents(pb.WatchEventsRequest(session_id=box.id))


class Programs(Case):
    def test_bytes_go_in_and_out(self) -> None:
        box = self.create()
        data = random.randbytes(3 * MIB)
        script = 'cat; echo "$WORD $PWD $0" >&2; exit 3'
        run = Run(box, "sh", "-c", script, "a b", env={"WORD": "set"}, workdir="/tmp")
        run.send(stdin=b"first")
        run.until(b"first")
        run.send(stdin=data)
        run.send(close_stdin=True)
        self.assertEqual(run.wait(), pb.Exit(code=3))
        self.assertTrue(run.stdout == b"first" + data)
        self.assertEqual(run.stderr, b"set /tmp a b\n")
        self.assertEqual(Run(box, "cat").finish(), pb.Exit())

    def test_a_terminal(self) -> None:
        script = "stty size; read -r word; stty size >&2; echo got $word; exec sleep 600"
        run = Run(self.create(), "sh", "-c", script, terminal=pb.TerminalSize(rows=24, columns=80))
        run.until(b"24 80\r\n")
        run.send(resize=pb.TerminalSize(rows=50, columns=132))
        run.send(stdin=b"this\n")
        run.until(b"50 132\r\ngot this\r\n")
        run.send(stdin=b"\x03")
        self.assertEqual(run.wait(), pb.Exit(code=130, signal=2))

    def test_signals_timeouts_and_cancelling(self) -> None:
        box = self.create()
        run = Run(box, "sleep", "600")
        run.send(signal=15)
        self.assertEqual(run.wait(), pb.Exit(code=143, signal=15))
        self.assertTrue(Run(box, "sleep", "600", timeout_ms=50).wait().timed_out)

        run = Run(box, "sh", "-c", "sleep 600 & echo $!; wait")
        run.until(b"\n")
        run.call.cancel()
        box.await_end_of(run.stdout.decode())

    def test_failures(self) -> None:
        box = self.create()
        with self.fails_with("NOT_FOUND"):
            Run(UNKNOWN, "true").finish()
        with self.fails_with("FAILED_PRECONDITION"):
            Run(box, "no-such-program").finish()
        with self.fails_with("INVALID_ARGUMENT"):
            Run(box).finish()
        with self.fails_with("INVALID_ARGUMENT"):
            list(sessions.Run(iter([pb.RunRequest(stdin=b"too early")])))


class Transfers(Case):
    def test_a_large_file_and_its_listing(self) -> None:
        box = self.create()
        data = random.randbytes(20 * MIB + 1)
        self.assertEqual(upload(box, "new/large", data), len(data))
        self.assertIn(hashlib.md5(data).hexdigest(), box.ok("md5sum new/large"))
        self.assertTrue(download(box, "/workspace/new/large") == data)
        self.assertEqual(upload(box, "new/empty", b""), 0)
        self.assertEqual(download(box, "new/empty"), b"")

        box.ok("cd new; mkdir folder; ln -s /tmp out; mkfifo pipe; touch -d @1000000000 large")
        entries = {entry.name: entry for entry in listing(box, "new")}
        self.assertEqual(list(entries), ["empty", "folder", "large", "out", "pipe"])
        large = pb.FileEntry(name="large", kind="KIND_FILE", size=len(data), modified=10**9)
        self.assertEqual(entries["large"], large)
        kinds = [pb.FileEntry.Kind.Name(entries[name].kind) for name in ("folder", "out", "pipe")]
        self.assertEqual(kinds, ["KIND_FOLDER", "KIND_LINK", "KIND_UNSPECIFIED"])

        for call in (download, listing):
            with self.fails_with("NOT_FOUND"):
                call(box, "missing")
            with self.fails_with("NOT_FOUND"):
                call(UNKNOWN, "new")
            with self.fails_with("PERMISSION_DENIED"):
                call(box, "new/out")
            with self.fails_with("FAILED_PRECONDITION"):
                call(box, "new/pipe")
        with self.fails_with("PERMISSION_DENIED"):
            upload(box, "new/out/a", b"a")

    def test_a_broken_upload_leaves_the_old_file(self) -> None:
        box = self.create()
        upload(box, "file", b"old")
        with self.assertRaises(grpc.RpcError):
            upload(box, "file", b"new", end=False)
        self.assertEqual(download(box, "file"), b"old")

        def used() -> int:
            total, free = box.ok("stat -f -c '%b %f' .").split()
            return int(total) - int(free)

        before = used()
        requests: SimpleQueue[pb.UploadRequest | None] = SimpleQueue()
        requests.put(pb.UploadRequest(file=file(box, "file")))
        requests.put(pb.UploadRequest(data=bytes(MIB)))
        call = sessions.Upload.future(iter(requests.get, None))
        eventually("a part has arrived", lambda: used() > before)
        self.assertEqual(download(box, "file"), b"old")
        call.cancel()
        eventually("the part is dropped", lambda: used() == before)
        self.assertEqual(box.ok("ls -A; cat file"), "file\nold")


class Policy(Case):
    def test_a_policy_changes_and_denials_are_events(self) -> None:
        box = self.create(allowed_hosts=["allowed.test"])
        box.is_denied("n1.example.test")
        events = watch(box)
        self.assertIn(f"n1.example.test {BLOCKED}", next(events).denial)

        with self.fails_with("PERMISSION_DENIED"):
            set_policy(box, "denied.test")
        self.assertEqual(box.fetch("allowed.test").stdout, ALLOWED)
        set_policy(box, "n1.example.test")
        self.assertEqual(box.get().allowed_hosts, ["n1.example.test"])
        self.assertEqual(box.fetch("n1.example.test").stdout, FIRST)
        box.is_denied("allowed.test")
        self.assertIn(f"allowed.test {BLOCKED}", next(events).denial)
        set_policy(box)
        self.assertGreater(box.fetch("n1.example.test").exit_code, 0)

        box.destroy()
        list(events)
        with self.fails_with("NOT_FOUND"):
            next(watch(box))
        with self.fails_with("NOT_FOUND"):
            set_policy(box)


class Bounds(Case):
    def test_a_timeout_holds_for_a_command_that_stops_its_parent(self) -> None:
        script = "read -r _; kill -STOP $PPID; sleep 600"
        run = Run(self.create(), "sh", "-c", script, timeout_ms=3000)
        run.send(stdin=b"\n")
        self.assertTrue(run.wait().timed_out)

    def test_a_session_has_few_watchers(self) -> None:
        box = self.create()
        watchers = [watch(box) for _ in range(8)]
        for watcher in watchers:
            watcher.initial_metadata()
        with self.fails_with("RESOURCE_EXHAUSTED"):
            next(watch(box))


class Standard(Case):
    def test_health_and_reflection(self) -> None:
        services = {"sandbox.v1.SandboxService": 9, "agentbox.v1.SessionService": 6}
        health = HealthStub(channel)
        for name in ("", *services):
            response = health.Check(HealthCheckRequest(service=name))
            self.assertEqual(response.status, HealthCheckResponse.SERVING)
        with self.fails_with("NOT_FOUND"):
            health.Check(HealthCheckRequest(service="other"))

        database = ProtoReflectionDescriptorDatabase(channel)
        self.assertLessEqual(set(services), set(database.get_services()))
        pool = DescriptorPool(database)
        for name, calls in services.items():
            self.assertEqual(len(pool.FindServiceByName(name).methods), calls)


unittest.main()
