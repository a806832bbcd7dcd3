"""The base of the tests that use grpcio's generated stubs, with no client of ours in between."""

import os
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import agentbox_pb2_grpc
import grpc
import sandbox_pb2 as pb
import sandbox_pb2_grpc
from support import ADDRESS, BLOCKED, eventually


class WithKey(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def add_key(self, call: Callable, details: grpc.ClientCallDetails, request: object) -> object:
        return call(details._replace(metadata=[("x-api-key", os.environ["SERVICE_KEY"])]), request)

    intercept_unary_unary = intercept_unary_stream = add_key
    intercept_stream_unary = intercept_stream_stream = add_key


channel = grpc.insecure_channel(ADDRESS)
if "SERVICE_KEY" in os.environ:
    channel = grpc.intercept_channel(channel, WithKey())
sandboxes = sandbox_pb2_grpc.SandboxServiceStub(channel)
sessions = agentbox_pb2_grpc.SessionServiceStub(channel)


def live_ids() -> list[str]:
    return [info.session_id for info in sandboxes.ListSessions(pb.ListSessionsRequest()).sessions]


class Box:
    """Fills in the id of one session."""

    def __init__(self, info: pb.SessionInfo) -> None:
        self.info = info
        self.id = info.session_id

    def exec(self, command: str, **fields: object) -> pb.ExecResponse:
        return sandboxes.Exec(pb.ExecRequest(session_id=self.id, command=command, **fields))

    def ok(self, command: str, **fields: object) -> str:
        response = self.exec(command, **fields)
        assert response.exit_code == 0, f"{command}: {response}"
        return response.stdout

    def stream(self, command: str, **fields: object) -> Iterator[pb.ExecStreamResponse]:
        request = pb.ExecStreamRequest(session_id=self.id, command=command, **fields)
        return sandboxes.ExecStream(request)

    def write(self, path: str, content: str = "", mode: str = "") -> pb.WriteFileResponse:
        request = pb.WriteFileRequest(session_id=self.id, path=path, content=content, mode=mode)
        return sandboxes.WriteFile(request)

    def read(self, path: str) -> pb.ReadFileResponse:
        return sandboxes.ReadFile(pb.ReadFileRequest(session_id=self.id, path=path))

    def pip(self, *packages: str) -> pb.ExecResponse:
        return sandboxes.PipInstall(pb.PipInstallRequest(session_id=self.id, packages=packages))

    def get(self) -> pb.SessionInfo:
        return sandboxes.GetSession(pb.GetSessionRequest(session_id=self.id)).session

    def destroy(self) -> bool:
        return sandboxes.DestroySession(pb.DestroySessionRequest(session_id=self.id)).success

    def fetch(self, host: str) -> pb.ExecResponse:
        return self.exec(f"curl -sS http://{host}")

    def is_denied(self, host: str) -> None:
        response = self.fetch(host)
        assert response.exit_code > 0 and f"{host} {BLOCKED}" in response.stderr, response

    def await_end_of(self, pid: str) -> None:
        eventually(f"{pid} has ended", lambda: self.exec(f"kill -0 {int(pid)}").exit_code == 1)


UNKNOWN = Box(pb.SessionInfo(session_id="unknown"))


class Case(unittest.TestCase):
    def create(self, **fields: object) -> Box:
        box = Box(sandboxes.CreateSession(pb.CreateSessionRequest(**fields)).session)
        self.addCleanup(box.destroy)
        return box

    @contextmanager
    def fails_with(self, status: str) -> Iterator[None]:
        with self.assertRaises(grpc.RpcError) as caught:
            yield
        self.assertEqual(caught.exception.code().name, status, caught.exception.details())
