"""Sends mDNS answers that no responder would, from an address of the namespace that `run` made.

usage: packets.py ADDRESS malformed|many
"""

import os
import socket
import struct
import sys
import time

A, PTR, TXT, SRV = 1, 12, 16, 33
SERVICE = "_nvme-disc._tcp.local"


def name(text):
    return b"".join(bytes([len(label)]) + label.encode() for label in text.split(".")) + b"\0"


def record(owner, kind, data, length=None):
    return owner + struct.pack(">HHIH", kind, 1, 4500, length or len(data)) + data


def answer(*records, count=None):
    return struct.pack(">6H", 0, 0x8400, 0, count or len(records), 0, 0) + b"".join(records)


def malformed(address):
    instance, host = name("broken." + SERVICE), name("broken.local")
    service = [
        record(name(SERVICE), PTR, instance),
        record(instance, SRV, struct.pack(">3H", 0, 0, 8009) + host),
        record(host, A, socket.inet_aton(address)),
    ]
    yield b"\0\0\x84"
    yield answer(count=65535)
    yield answer(record(b"\xc0\x0c", PTR, b"\xc0\x0c"))  # A name that points to itself.
    yield answer(record(host, A, b"\1"))
    yield answer(*service, record(instance, TXT, b"\x05p=tcp", length=4000))
    yield answer(*service, record(instance, TXT, b"\x7fp=tcp"))


def many(address):
    for packet in range(400):
        hosts = (name(f"h{os.getpid()}-{packet}-{index}.local") for index in range(40))
        yield answer(*(record(host, A, socket.inet_aton(address)) for host in hosts))


def main(address, kind):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(address))
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 255)
        # The flood is for the server at the far end, not for Avahi at this one.
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, kind == "malformed")
        sender.bind((address, 5353))
        for packet in {"malformed": malformed, "many": many}[kind](address):
            sender.sendto(packet, ("224.0.0.251", 5353))
            time.sleep(0.002)


main(*sys.argv[1:])
