"""verifiers' Docker runtime."""

import asyncio
import functools
import http.server
import threading
import urllib.request

from common import DATA, FETCH, FOLDER, IMAGE
from verifiers.v1.runtimes.docker import DockerConfig, DockerRuntime


async def fetch(url):
    for _ in range(600):
        try:
            return await asyncio.to_thread(lambda: urllib.request.urlopen(url).read())
        except OSError:
            await asyncio.sleep(0.1)
    raise TimeoutError(url)


async def main():
    (FOLDER / "hello").write_text("from the host")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=FOLDER)
    on_host = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=on_host.serve_forever, daemon=True).start()

    runtime = DockerRuntime(DockerConfig(image=IMAGE, cpu=1, memory=0.5))
    try:
        await runtime.start()
        ran = await runtime.run(["sh", "-c", 'echo "$PWD $GIVEN $(nproc)"; echo no >&2; exit 7'], {"GIVEN": "a b"})
        assert (ran.stdout, ran.stderr, ran.exit_code) == ("/app a b 1\n", "no\n", 7), ran
        assert (await runtime.with_user("nobody").run(["id", "-un"], {})).stdout == "nobody\n"
        assert (await runtime.run(["sh", "-c", FETCH], {})).stdout.strip() == "hello"
        await runtime.write("/app/new/data", DATA)
        assert await runtime.read("/app/new/data") == DATA

        # A rollout's program reaches the model this way, through a socket that a second container has made.
        callback = runtime.host_url(f"http://127.0.0.1:{on_host.server_port}/hello")
        ran = await runtime.run(["sh", "-c", FETCH.replace("http://packages.test:8080/hello", callback)], {})
        assert ran.stdout.strip() == "from the host", ran

        port = runtime.published_port
        await runtime.run_background(["python3", "-m", "http.server", str(port)], {}, "/tmp/log")
        assert await fetch(f"{await runtime.expose(port)}/new/data") == DATA
    finally:
        await runtime.stop()


asyncio.run(main())
print("checked")
