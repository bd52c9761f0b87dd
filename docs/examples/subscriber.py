"""Prints each change of an alert once, and says when a daemon goes offline.

Usage: python subscriber.py HOST PORT [DAEMON ...]
"""

import json
import sys

import paho.mqtt.client as mqtt

revisions = {}  # the newest handled, by alert id. A real subscriber keeps this in its database.
states = {}  # by daemon


def on_connect(client, userdata, flags, reason, properties):
    if reason.is_failure:
        sys.exit(f"the broker refused us: {reason}")
    client.subscribe([("rul/+/+/alert/+", 1), ("rul/daemon/+/status", 1)])
    # RabbitMQ sends retained messages only to a filter without a wildcard.
    for name in sys.argv[3:] or ["main"]:
        client.subscribe(f"rul/daemon/{name}/status", 1)


def on_message(client, userdata, message):
    if not message.payload:  # a retained message was withdrawn
        return
    body = json.loads(message.payload)
    if message.topic.endswith("/status"):
        if states.get(body["name"]) != body["state"]:
            print("daemon {name} is {state}".format(**body), flush=True)
        states[body["name"]] = body["state"]
    elif not body["replay"] and body["revision"] > revisions.get(body["id"], 0):
        print("{fleet}/{engine}: {kind} {state}, {severity}: {detail}".format(**body), flush=True)
        revisions[body["id"]] = body["revision"]


# With a fixed id and a lasting session, the broker keeps what comes while we are away.
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "planning", clean_session=False)
client.on_connect = on_connect
client.on_message = on_message
client.connect(sys.argv[1], int(sys.argv[2]))
client.loop_forever()
