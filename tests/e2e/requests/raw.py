"""Holds each conversation of a JSON file on a new connection, and prints what came back as JSON.

A conversation is a list of texts to send. One answer is read between two of them, and after the
last, all until the connection ends. A character stands for a byte.

Usage: raw.py HOST PORT FILE
"""

import contextlib
import io
import json
import socket
import ssl
import sys

host, port = sys.argv[1], int(sys.argv[2])
context = ssl.create_default_context() if port == 443 else None


def read_answer(stream: io.BufferedReader) -> bytes:
    head, length = b"", 0
    while (line := stream.readline()).strip():
        head += line
        if line.lower().startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
    return head + line + stream.read(length)


def hold(texts: list[str]) -> str:
    connection = socket.create_connection((host, port), timeout=30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if context:
        connection = context.wrap_socket(connection, server_hostname=host)
    heard, stream = b"", connection.makefile("rb")
    # A reset or a denied call ends the conversation. A hang ends the program.
    with connection, stream, contextlib.suppress(ConnectionError, PermissionError, ssl.SSLError):
        for text in texts[:-1]:
            connection.sendall(text.encode("latin-1"))
            heard += read_answer(stream)
        connection.sendall(texts[-1].encode("latin-1"))
        while more := stream.read1():
            heard += more
    return heard.decode("latin-1")


with open(sys.argv[3]) as file:
    for conversation in json.load(file):
        try:
            print(json.dumps(hold(conversation)))
        except TimeoutError:
            sys.exit(f"no end to {str(conversation)[:1000]}")
