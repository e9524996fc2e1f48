"""Forming a torch process group. Left to itself, torch would listen for it on every interface."""

import socket
from datetime import timedelta

import ray
import torch


class Rendezvous:
    """Rank 0 opens it, on its node's own address, and the others are told `address`."""

    def __init__(self) -> None:
        host = ray.util.get_node_ip_address()
        self.listener = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
        self.address: tuple[str, int] = self.listener.getsockname()[:2]


def join_group(
    rank: int, ranks: int, address: tuple[str, int], device: str, rendezvous: Rendezvous | None, stall_minutes: float
) -> None:
    timeout = timedelta(minutes=stall_minutes)
    listener = rendezvous.listener.detach() if rendezvous else None
    store = torch.distributed.TCPStore(*address, ranks, rank == 0, timeout, master_listen_fd=listener)
    backend = "nccl" if device == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=timeout)
