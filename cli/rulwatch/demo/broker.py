"""`python -m rulwatch.demo.broker HOST PORT`: amqtt, for the demo on a machine without Mosquitto.

It does not send unacknowledged messages again, so it is no broker for a real fleet.
"""

import asyncio
import sys

from amqtt.broker import Broker


async def serve(host: str, port: str) -> None:
    listeners = {"default": {"type": "tcp", "bind": f"{host}:{port}"}}
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    await Broker({"listeners": listeners, "plugins": plugins}).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
