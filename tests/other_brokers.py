"""Private RabbitMQ, NATS and aedes brokers. Each listens on loopback only, and joins no cluster.

With `denied`, a broker forbids publishing on the topics that have this level, such as "rejected".
"""

import json
import os
import re
import shutil
from pathlib import Path

from rulwatch_replay.mosquitto import HOST, PrivateBroker, free_port
from tests.broker import wait_until

AEDES = Path(__file__).parent / "end_to_end" / "aedes"


class OtherBroker(PrivateBroker):
    mqtt_version = "3.1.1"
    install: str  # how to get it

    def __init__(self, folder: Path, denied: str = "") -> None:
        super().__init__(folder)
        self.denied = denied


def _which(program: str, folder: str) -> str | None:
    return shutil.which(program, path=os.pathsep.join([folder, *os.get_exec_path()]))


class Epmd(PrivateBroker):
    """Erlang's port mapper. Left to itself, RabbitMQ starts one that is public and outlives it."""

    def __init__(self, folder: Path, program: str) -> None:
        super().__init__(folder)
        self._program = program

    def prepare(self):
        return [self._program, "-address", HOST, "-port", str(self.port)]


class RabbitMQ(OtherBroker):
    """Debian's, or the one in the folder of programs that the variable RABBITMQ_BIN names."""

    install = "install the package `rabbitmq-server`"

    def __init__(self, folder: Path, denied: str = "") -> None:
        super().__init__(folder, denied)
        self._epmd = Epmd(folder, _which("epmd", self._programs()))
        nodes_port = free_port()
        self.environment = {
            "PATH": os.pathsep.join([self._programs(), *os.get_exec_path()]),
            "HOME": str(folder),  # where Erlang keeps its cookie
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._epmd.port),
            # For every Erlang process that it starts. By default they listen on all interfaces.
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1",
            "ERL_CRASH_DUMP": str(folder / "erl_crash.dump"),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(nodes_port),
            # Named at once, it does not first try its port on all interfaces.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-sname rabbit@localhost",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",  # not bound to one core
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.config"),
            "RABBITMQ_CONFIG_FILES": str(folder / "none"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "none"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            # Its script then becomes the server, so that a signal reaches the server itself.
            "RUNNING_UNDER_SYSTEMD": "true",
        }

    def __enter__(self):
        self._epmd.start()
        try:
            return super().__enter__()
        except BaseException:
            self._epmd.stop()
            raise

    def __exit__(self, *_):
        self.stop(kill=True)
        self._epmd.stop()

    def start(self):
        """It listens some time before it takes clients."""
        before = self.log.stat().st_size if self.log.exists() else 0
        super().start()
        wait_until(lambda: b"startup complete" in self.log.read_bytes()[before:], "RabbitMQ")
        release = re.search(r"RabbitMQ (\d+)\.(\d+)", self.log.read_text())
        self.mqtt_version = "5" if tuple(map(int, release.groups())) >= (3, 13) else "3.1.1"

    @staticmethod
    def _programs() -> str:
        # Debian's script on the path would run it as the system's service.
        return os.environ.get("RABBITMQ_BIN", "/usr/lib/rabbitmq/bin")

    @classmethod
    def find(cls) -> str | None:
        return shutil.which("rabbitmq-server", path=cls._programs())

    def prepare(self):
        guest = {"user": "guest", "vhost": "/", "read": ".*"}
        allowed = rf"^(?!.*\.{self.denied}(\.|$))" if self.denied else ".*"
        definitions = self.folder / "definitions.json"
        users = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": "guest", "password": "guest", "tags": ""}],
            "permissions": [guest | {"configure": ".*", "write": ".*"}],
            "topic_permissions": [guest | {"exchange": "amq.topic", "write": allowed}],
        }
        definitions.write_text(json.dumps(users))
        (self.folder / "plugins").write_text("[rabbitmq_mqtt].\n")
        # No AMQP listener. Peers are by default looked for in `cluster_nodes`, which is empty.
        (self.folder / "rabbitmq.config").write_text(
            f'[{{rabbit, [{{tcp_listeners, []}}, {{load_definitions, "{definitions}"}}]}},\n'
            f' {{rabbitmq_mqtt, [{{tcp_listeners, [{{"{HOST}", {self.port}}}]}}]}}].\n'
        )
        return [self.find()]


class Nats(OtherBroker):
    install = "install the package `nats-server`"

    @staticmethod
    def find() -> str | None:
        return _which("nats-server", "/usr/sbin")

    def prepare(self):
        # It has no cluster, gateway or monitoring port unless it is given one.
        patterns = ("rul.*.{}.>", "rul.*.*.{}", "rul.*.*.{}.>")
        levels = [pattern.format(self.denied) for pattern in patterns if self.denied]
        user = {"user": "all", "permissions": {"publish": {"deny": levels}}}
        configuration = {
            "server_name": "test",
            "listen": f"{HOST}:{free_port()}",
            "jetstream": {"store_dir": str(self.folder)},
            "authorization": {"users": [user]},
            "no_auth_user": "all",
            "mqtt": {"listen": f"{HOST}:{self.port}", "ack_wait": "2s"},
        }
        (self.folder / "nats.conf").write_text(json.dumps(configuration, indent=1))
        return [self.find(), "--config", self.folder / "nats.conf"]


class Aedes(OtherBroker):
    """It keeps sessions and retained messages in memory, so a restart loses them."""

    install = "with Node 20, run: npm install --prefix tests/end_to_end/aedes --no-package-lock"

    @staticmethod
    def find() -> str | None:
        return shutil.which("node") if (AEDES / "node_modules/aedes").exists() else None

    def prepare(self):
        denied = [self.denied] if self.denied else []
        return [self.find(), AEDES / "broker.mjs", str(self.port), *denied]


OTHER_BROKERS = {"rabbitmq": RabbitMQ, "nats": Nats, "aedes": Aedes}
