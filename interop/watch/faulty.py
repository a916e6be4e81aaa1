"""Scenarios that go wrong. A report must name a line of the scenario that is marked "fault"."""

import ctypes
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def summed(tensor):
    dist.all_reduce(tensor)
    return tensor


def mean_of(value):
    tensor = torch.tensor(value)
    dist.all_reduce(tensor)
    return tensor.item() / 2


def metrics_of(rank):
    return dict([("loss", 1.0), ("accuracy", 2.0)][:: 1 - 2 * rank])


def swap_of_functions(rank):
    def sum_loss():
        dist.all_reduce(torch.ones(1))  # fault

    def sum_count():
        dist.all_reduce(torch.ones(1))

    if rank == 0:
        sum_loss()
        sum_count()
    else:
        sum_count()
        sum_loss()


def swap_of_variables(rank):
    loss, count = torch.ones(1), torch.ones(1)
    if rank == 0:
        summed(loss)  # fault
        summed(count)
    else:
        summed(count)
        summed(loss)


def swap_of_callbacks(rank):
    callbacks = [
        lambda: summed(torch.ones(1)),  # fault
        lambda: summed(torch.ones(1)),
    ]
    for callback in callbacks[:: 1 - 2 * rank]:
        callback()


def swap_of_functions_that_conditions_pick(rank):
    def sum_loss():
        dist.all_reduce(torch.ones(1))  # fault

    def sum_count():
        dist.all_reduce(torch.ones(1))

    (sum_count if rank else sum_loss)()
    (sum_loss if rank else sum_count)()


def swap_through_a_helper(rank):
    for name, value in metrics_of(rank).items():
        print(name, mean_of(value))  # fault


def swap_in_a_comprehension(rank):
    return {name: mean_of(value) for name, value in metrics_of(rank).items()}  # fault


def swap_of_values(rank):
    metrics = {name: torch.tensor(value) for name, value in metrics_of(rank).items()}
    for value in metrics.values():
        dist.all_reduce(value)  # fault


def swap_of_indexes(rank):
    layers = [torch.ones(2) for _ in range(3)]
    for index in [0, 1, 2] if rank == 0 else [1, 2, 0]:
        dist.broadcast(layers[index], 0)  # fault


def swap_of_stored_results(rank):
    results = {}
    for name in metrics_of(rank):
        score = torch.tensor(float(hash(name.upper())))
        dist.all_reduce(score)  # fault
        results[name] = score.item()


def swap_of_unused_parameters(rank):
    model = nn.ModuleList(nn.Linear(2, 2, bias=False) for _ in range(2))
    for step in range(2):
        model.zero_grad()
        sum(expert(torch.ones(2)).sum() for expert in (model if step == 0 else [model[rank]])).backward()
        for p in model.parameters():
            if p.grad is not None:
                dist.all_reduce(p.grad)  # fault


def swap_of_ddp_models(rank):
    models = [DistributedDataParallel(nn.Linear(2, 2)) for _ in range(2)]
    losses = [model(torch.ones(2)).sum() for model in models]
    for loss in losses[:: 1 - 2 * rank]:
        loss.backward()  # fault


def swap_within_one_tensor(rank):
    metrics = metrics_of(rank)
    packed = torch.tensor(list(metrics.values()))
    dist.all_reduce(packed)  # fault


class Meter:
    total = 1.0

    def synchronize(self):
        total = torch.tensor([self.total])
        dist.all_reduce(total)
        self.total = total.item()


def swap_of_objects(rank):
    meters = {name: Meter() for name in metrics_of(rank)}
    for meter in meters.values():
        meter.synchronize()  # fault


def swap_of_objects_by_index(rank):
    meters = {"loss": Meter(), "accuracy": Meter()}
    for name in metrics_of(rank):
        meters[name].synchronize()  # fault


def swap_in_a_sorted_loop(rank):
    for name, value in sorted({"a": torch.tensor(2.0 * rank), "b": torch.ones(())}.items(), key=lambda item: item[1]):
        print(name, summed(value))  # fault


def swap_within_another_call(rank):
    works = []
    for name, value in metrics_of(rank).items():
        tensor = torch.tensor(value)
        works.append((name, dist.all_reduce(tensor, async_op=True)))  # fault
    for _, work in works:
        work.wait()


def layers_in_an_order_of_its_own(rank):
    model = nn.ModuleList(nn.Linear(2, 2, bias=False) for _ in range(2))
    first, second = list(model)[:: 1 - 2 * rank]
    return model, second(first(torch.ones(2))).sum()


def swap_in_a_list_of_parameters(rank):
    model, loss = layers_in_an_order_of_its_own(rank)
    parameters = list(model.parameters())[:: 1 - 2 * rank]
    loss.backward()
    for p in parameters:
        summed(p.grad)  # fault


def swap_of_hooks_on_parameters(rank):
    model, loss = layers_in_an_order_of_its_own(rank)
    for p in model.parameters():
        p.register_post_accumulate_grad_hook(lambda p: dist.all_reduce(p.grad))  # fault
    loss.backward()


def swap_of_hooks_on_gradients(rank):
    model, loss = layers_in_an_order_of_its_own(rank)
    for p in model.parameters():
        p.register_hook(lambda grad: summed(grad.clone()))  # fault
    loss.backward()


def other_root(rank):
    dist.broadcast(torch.ones(2), rank)  # fault


def other_size_of_transfer(rank):
    (dist.recv if rank else dist.send)(torch.ones(1 + rank), 1 - rank)  # fault


def other_tag(rank):
    (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank, tag=rank)  # fault


def extra_call_at_the_end(rank):
    summed(torch.ones(1))
    if rank == 0:
        summed(torch.ones(1))  # fault


def extra_call_that_is_never_waited_for(rank):
    summed(torch.ones(1))
    if rank == 0:
        dist.all_reduce(torch.ones(1), async_op=True)  # fault
        time.sleep(1)  # PyTorch 2.4 hangs if a group is destroyed before its calls have failed


def skipped_step(rank):
    model = DistributedDataParallel(nn.Linear(2, 1))
    for step in range(6):
        if rank == 1 and step == 3:
            continue
        model(torch.ones(2)).sum().backward()  # fault
    dist.barrier()


def ddp_against_another_group(rank):
    model, other = DistributedDataParallel(nn.Linear(2, 1)), dist.new_group()
    if rank == 1:
        dist.barrier(other)
    model(torch.ones(2)).sum().backward()  # fault


def group_that_one_rank_makes_later(rank):
    if rank == 1:
        dist.barrier()
    dist.new_group()  # fault


def deadlock_beside_an_idle_thread(rank):
    threading.Thread(target=lambda: [time.sleep(1) for _ in range(100)], daemon=True).start()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    dist.recv(torch.ones(1), 1 - rank)  # fault


def deadlock_beside_a_thread_that_logs(rank):
    def log():
        while True:
            time.sleep(1)
            print("rank", dist.get_rank(), "is alive")

    threading.Thread(target=log, daemon=True).start()
    dist.recv(torch.ones(1), 1 - rank)  # fault


def monitored_barrier_on_one_rank(rank):
    dist.monitored_barrier() if rank else summed(torch.ones(1))  # fault


def ring_of_sends(rank):
    dist.send(torch.ones(1), (rank + 1) % 3)  # fault
    dist.recv(torch.ones(1), (rank - 1) % 3)


def minority_of_one(rank):
    summed(torch.ones(2, dtype=torch.int32 if rank == 2 else torch.float32))  # fault


def threads_in_the_same_order_by_luck(rank):
    thread = threading.Thread(target=lambda: [time.sleep(0.5), summed(torch.ones(2))])
    thread.start()
    summed(torch.ones(2))  # fault
    thread.join()


def read_before_wait(rank):
    tensor = torch.ones(4)
    work = dist.all_reduce(tensor, async_op=True)
    tensor[0].item()  # fault
    work.wait()


def read_before_the_waits_of_a_list(rank):
    tensor, works = torch.ones(4), []
    works.append(dist.all_reduce(tensor, async_op=True))
    tensor.sum()  # fault
    works.pop().wait()


def clip_before_wait(rank):
    weight = nn.Parameter(torch.ones(4))
    weight.sum().backward()
    work = dist.all_reduce(weight.grad.data, async_op=True)
    nn.utils.clip_grad_norm_([weight], 1)  # fault
    work.wait()


def step_before_wait(rank):
    weight = nn.Parameter(torch.ones(4))
    optimizer = torch.optim.SGD([weight])
    weight.sum().backward()
    alias = weight.grad.data
    work = dist.all_reduce(alias, async_op=True)
    optimizer.step()  # fault
    work.wait()


def buffer_reused_before_wait(rank):
    tensor = torch.ones(4)
    if rank == 1:
        dist.recv(tensor, 0)
        return
    work = dist.isend(tensor, 1)  # fault
    tensor.zero_()
    work.wait()


def buffer_reused_after_an_exchange(rank):
    """What comes from the peer is no acknowledgement, since the peer sent it before it received."""
    tensor = torch.ones(4)
    work = dist.isend(tensor, 1 - rank)  # fault
    dist.recv(torch.ones(4), 1 - rank)
    tensor.zero_()
    work.wait()


def buffer_reused_before_it_is_acknowledged(rank):
    tensor, answer = torch.ones(4), torch.zeros(1)
    for hasty in False, True:
        if rank == 1:
            dist.recv(tensor, 0)
            dist.send(answer, 0)
            continue
        work = dist.isend(tensor, 1)  # fault
        if hasty:
            tensor.zero_()
        dist.recv(answer, 1)
        tensor.zero_()
        work.wait()


def barrier_after_an_error(rank):
    try:
        summed(torch.ones(2) / torch.ones(2 + rank))  # fault
    finally:
        dist.barrier()


def wrong_numbers_and_then_a_long_save(rank):
    dist.all_reduce(torch.ones(1), dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)  # fault
    if rank == 0:
        time.sleep(6)
    dist.barrier()
    print("saved")


# These are no faults of order.


def raises(rank):
    summed(torch.ones(1))
    try:
        if rank == 1:
            raise KeyError("a secret")  # fault
        summed(torch.ones(1))
    finally:
        if rank == 1:
            dist.destroy_process_group()


def is_killed(rank):
    summed(torch.ones(1))  # fault
    if rank == 1:
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)
    summed(torch.ones(1))


def all_exit(rank):
    summed(torch.ones(1))
    time.sleep(0.2)
    sys.exit(7)


def sleeps(rank):
    summed(torch.ones(1))
    if rank == 1:
        time.sleep(4)  # fault
    summed(torch.ones(1))


def holds_the_gil(rank):
    summed(torch.ones(1))
    if rank == 1:
        assert ctypes.PyDLL(None).sleep(5) == 0  # fault
    summed(torch.ones(1))
