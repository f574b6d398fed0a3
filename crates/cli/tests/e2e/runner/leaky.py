"""An app that keeps marks in every place that one test could leave to the next."""

import os
import smtplib
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

memory = []
FILES = {"file": Path("/tmp/marks"), "project": Path("marks"), "shm": Path("/dev/shm/marks")}


def sql(statement):
    return subprocess.check_output(["psql", "-Atc", statement], text=True)


def valkey(command):
    with socket.create_connection(("localhost", 6379)) as connection:
        connection.sendall(f"{command}\r\n".encode())
        return connection.makefile().readline()[1:]


def call(url="http://pay.example/charges"):
    try:
        urllib.request.urlopen(url, b"{}").read()
    except OSError:
        pass


def mail():
    with smtplib.SMTP(os.environ["SMTP_HOST"], int(os.environ["SMTP_PORT"]), "app") as server:
        server.sendmail("app@example.com", ["ada@example.com"], "Subject: late\r\n\r\nhello")


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def await_file(path):
    while not os.path.exists(path):
        time.sleep(0.05)


def append(path):
    with path.open("a") as file:
        file.write("x")


def mark(place):
    if place == "row":
        sql("insert into marks default values")
    elif place == "key":
        valkey("RPUSH marks x")
    elif place == "memory":
        memory.append(1)
    else:
        append(FILES[place])


def count(place):
    if place == "row":
        return int(sql("select count(*) from marks"))
    if place == "key":
        return int(valkey("LLEN marks"))
    if place == "memory":
        return len(memory)
    return FILES[place].stat().st_size if FILES[place].exists() else 0


ACTIONS = {
    "mark": mark,
    "count": count,
    "call": lambda url: call(f"http://{url}") if url else call(),
    "mail": lambda _: mail(),
    "sleep": lambda seconds: time.sleep(float(seconds)),
    "compute": lambda seconds: compute(float(seconds)),
    "query": lambda seconds: sql(f"select pg_sleep({seconds})"),
    "await": await_file,
    "pid": lambda _: os.getpid(),
}


def perform(script):
    results = [ACTIONS[name](argument) for name, _, argument in (step.partition("=") for step in script if step)]
    return results[-1] if results else None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """`/?a=1,b;c` does a and b, responds with the result of b, and then does c."""
        now, _, later = self.path.partition("?")[2].partition(";")
        body = str(perform(now.split(","))).encode()
        threading.Thread(target=perform, args=[later.split(",")], daemon=True).start()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", 8080), Handler)
threading.Thread(target=perform, args=[os.environ.get("AT_START", "").split(",")], daemon=True).start()
server.serve_forever()
