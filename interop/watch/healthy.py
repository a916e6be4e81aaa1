"""Scenarios that are right, and that each look wrong to one of the watcher's rules. They take two ranks."""

import contextlib
import datetime
import gc
import queue
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

UNANSWERED = []


def summed(tensor):
    dist.all_reduce(tensor)
    return tensor


def tasks_in_another_order(rank):
    model, data = nn.Linear(2, 1), {"a": torch.ones(2), "b": torch.zeros(2)}
    for task in ["a", "b"] if rank == 0 else ["b", "a"]:
        loss = model(data[task]).sum()
        loss.backward()
        for p in model.parameters():
            dist.all_reduce(p.grad)
        dist.all_reduce(loss.detach())


def shards_in_another_order(rank):
    sizes, total, data = {"a": 1, "b": 2}, 0, [torch.ones(2), torch.zeros(2)]
    for name in ["a", "b"] if rank == 0 else ["b", "a"]:
        count = torch.tensor(sizes[name])
        dist.all_reduce(count)
        total += count
    for index in [0, 1] if rank == 0 else [1, 0]:
        dist.all_gather([torch.empty(2), torch.empty(2)], data[index])
    for name in ["a", "b"] if rank == 0 else ["b", "a"]:
        print(name, summed(torch.tensor(float(len(name.upper())))).dim(), end=" ")


def a_total_over_files_that_are_logged(rank):
    files, total = {name: [0] * ord(name) for name in ["a", "b"][:: 1 - 2 * rank]}, 0
    for name, rows in files.items():
        count = torch.tensor(len(rows))
        dist.all_reduce(count)
        total += count
        print(name, end=" ")


def objects_that_each_take_a_training_step(rank):
    class Task:
        def run(self, weight):
            weight.sum().backward()
            dist.all_reduce(weight.grad)
            dist.all_reduce(torch.ones(1))

    tasks, weight = {name: Task() for name in ["a", "b"][:: 1 - 2 * rank]}, nn.Parameter(torch.ones(2))
    for task in tasks.values():
        task.run(weight)


def gradients_in_hooks_and_their_norms_in_any_order(rank):
    model, works = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), []
    parameters = list(model.parameters())
    for p in parameters:
        p.register_post_accumulate_grad_hook(lambda p: works.append(dist.all_reduce(p.grad.data, async_op=True)))
    for _ in range(2):
        model(torch.ones(2)).sum().backward()
        while works:
            works.pop().wait()
        assert all(type(p.grad) is torch.Tensor and not weakref.getweakrefcount(p) for p in parameters)
        total = 0
        for p in parameters[:: 1 - 2 * rank]:
            total += summed(p.grad.square().sum())


def two_halves_of_one_buffer(rank):
    both = torch.zeros(2, 4)
    for turn in range(4):
        work = dist.all_reduce(both[turn % 2], async_op=True)
        both[1 - turn % 2] += 1
        work.wait()


def a_total_of_a_dict(rank):
    losses = {name: torch.ones(()) for name in ["a", "b"][:: 1 - 2 * rank]}
    dist.all_reduce(torch.stack(list(losses.values())).sum())
    dist.all_reduce(sum(losses.values()))
    dist.all_reduce(torch.stack([losses[name] for name in sorted(losses)]))


def keys_that_ranks_name_differently(rank):
    values = {f"layer{i + rank}": torch.ones(2) for i in range(4)}
    for _ in range(2):
        for name, value in values.items():  # noqa: B007
            dist.all_reduce(value)


def taking_turns_to_have_data(rank):
    for step in range(6):
        loss, zeros, has_data = torch.ones(2), torch.zeros(2), step > 3 or (step > 1 and step % 2 == rank)
        if has_data:
            dist.all_reduce(loss)
        else:
            dist.all_reduce(zeros)
        if has_data:
            summed(loss)
        if not has_data:
            summed(zeros)
        if not has_data:
            dist.all_reduce(zeros)
            continue
        dist.all_reduce(loss)


def recovering_from_an_error(rank):
    for step in range(4):
        try:
            if step in (rank, 3):
                raise MemoryError
            summed(torch.ones(2))
        except MemoryError:
            summed(torch.zeros(2))


def joined_by_hand(rank):
    for epoch in range(2):
        for _ in range(2 + 2 * (rank == epoch)):
            dist.all_reduce(torch.ones(1))
        while summed(torch.zeros(1)).item() > 0:
            pass


def a_step_for_each_task(rank):
    def classify_step():
        dist.all_reduce(torch.ones(2))

    def regress_step():
        dist.all_reduce(torch.ones(2))

    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))])
    for run in [classify_step, regress_step][:: 1 - 2 * rank]:
        run()
        optimizer.step()


def a_function_that_a_condition_picks(rank):
    def with_data(tensor):
        dist.all_reduce(tensor)

    def without_data(tensor):
        dist.all_reduce(tensor.zero_())

    for has_data in True, False, rank == 0, rank == 1:
        (with_data if has_data else without_data)(torch.ones(2))
        (dist.all_reduce if has_data else without_data)(torch.ones(2))
        reduce = with_data if has_data else without_data
        reduce(torch.ones(2))


def barriers_from_two_lines(rank):
    def first():
        dist.barrier()

    def second():
        dist.barrier()

    for barrier in [first, second][:: 1 - 2 * rank]:
        barrier()


def ddp_with_join(rank):
    model = DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    for epoch in range(2):
        with Join([model]):
            for _ in range(2 + 2 * (rank == epoch)):
                model(torch.randn(4, 2)).sum().backward()


def ddp_with_a_hook_and_no_sync(rank):
    model = DistributedDataParallel(nn.Linear(2, 2), gradient_as_bucket_view=True)
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        with model.no_sync():
            for _ in range(1 + rank):
                model(torch.randn(4, 2)).sum().backward()
        model(torch.randn(4, 2)).sum().backward()
        optimizer.step()


def hooks_under_two_backward_lines(rank):
    weight = torch.ones(2, requires_grad=True)
    weight.register_hook(lambda grad: summed(grad.clone()))
    for step in range(4):
        if step % 2 == rank:
            weight.sum().backward()
        if step % 2 != rank:
            weight.mean().backward()


def threads_that_take_turns(rank):
    summed(torch.ones(2))
    thread = threading.Thread(target=summed, args=(torch.ones(2),))
    thread.start()
    thread.join()
    summed(torch.ones(2))
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            pool.submit(summed, torch.ones(2)).result()
            summed(torch.ones(2))
    requests, done = queue.Queue(), threading.Event()

    def serve():
        while (tensor := requests.get()) is not None:
            summed(tensor)
            done.set()

    threading.Thread(target=serve).start()
    for _ in range(2):
        requests.put(torch.ones(2))
        time.sleep(0.05)
        done.wait()
        done.clear()
        summed(torch.ones(2))
    requests.put(None)


def threads_with_a_group_each(rank):
    group = dist.new_group()
    thread = threading.Thread(target=lambda: [time.sleep(0.1 * rank), dist.all_reduce(torch.ones(2), group=group)])
    thread.start()
    time.sleep(0.05)
    summed(torch.ones(2))
    thread.join()


def looking_at_a_pending_tensor(rank):
    tensor, own, parts = torch.ones(4), torch.ones(2), torch.ones(8)
    gathered = [torch.empty(2), torch.empty(2)]
    works = [dist.all_reduce(tensor, async_op=True), dist.all_gather(gathered, own, async_op=True)]
    works.append(dist.all_reduce(parts[:4], async_op=True))
    view, other = tensor.view(2, 2)[0], torch.zeros_like(tensor).to(tensor) + tensor.numel() + len(tensor)
    holder = nn.Parameter(torch.ones(4))
    holder.grad = tensor
    parts[4:] += own.sum() + other + tensor.shape[0] + tensor.is_cuda
    works.append(dist.all_reduce(parts[4:], async_op=True))
    for work in works:
        work.wait()
    assert view.tolist() == [2, 2] and type(view) is type(tensor) is type(gathered[0]) is torch.Tensor


def other_ways_to_wait(rank):
    tensor = torch.ones(2)
    dist.all_reduce(tensor, async_op=True).get_future().then(lambda done: tensor.div_(2)).wait()
    work = dist.all_reduce(tensor, async_op=True)
    for _ in iter(work.is_completed, True):
        pass
    tensor += 1
    work = dist.all_reduce(tensor, async_op=True)
    dist.barrier()
    work = dist.broadcast(tensor, 0, async_op=True)
    total = tensor.sum() if rank == 0 else None
    work.wait()
    assert tensor.tolist() == [6, 6] and total in (None, 12)


def waiting_a_little_at_a_time(rank):
    time.sleep(0.3 * rank)
    work = dist.all_reduce(torch.ones(2), async_op=True)
    for _ in range(1000):
        with contextlib.suppress(RuntimeError):
            work.wait(datetime.timedelta(milliseconds=50))
            break


def a_receive_that_is_never_answered(rank):
    if rank == 0:
        UNANSWERED.append(dist.irecv(torch.ones(1), 1, tag=99))


def asynchronous_calls_in_opposite_orders(rank):
    groups = [dist.new_group(), dist.new_group()][:: 1 - 2 * rank]
    for work in [dist.all_reduce(torch.ones(2), group=group, async_op=True) for group in groups]:
        work.wait()


def transfers_by_tag_and_from_anyone(rank):
    small, large = torch.ones(1), torch.ones(3)
    if rank == 0:
        works = [dist.isend(small, 1, tag=1), dist.isend(large, 1, tag=2), dist.isend(small, 1)]
    else:
        works = [dist.irecv(large, 0, tag=2), dist.irecv(small, 0, tag=1)]
        dist.recv(torch.ones(1))
    for work in works:
        work.wait()
    sent = dist.isend(large, 1 - rank, tag=3)
    dist.recv(torch.ones(3), 1 - rank, tag=3)
    sent.wait()


def buffer_reused_once_it_is_acknowledged(rank):
    tensor, answer = torch.ones(4), torch.zeros(1)
    for acknowledge in (
        lambda: dist.send(answer, 0) if rank else dist.recv(answer, 1),
        lambda: dist.send(answer, 0, tag=7) if rank else dist.recv(answer, tag=7),
        lambda: dist.all_reduce(answer),
        lambda: dist.broadcast(answer, 1),
    ):
        work = dist.irecv(tensor, 0) if rank else dist.isend(tensor, 1)
        if rank:
            work.wait()
        acknowledge()
        if not rank:
            tensor.add_(1)
            work.wait()


def uneven_splits(rank):
    sends, receives = [[1, 2], [3, 0]][rank], [[1, 3], [2, 0]][rank]
    dist.all_to_all_single(torch.empty(sum(receives), 2), torch.ones(sum(sends), 2), receives, sends)
    dist.all_to_all_single(torch.empty(4), torch.ones(4), *([[2, 2], [2, 2]] if rank else []))


def every_kind_of_call(rank):
    one, two = torch.ones(2), [torch.ones(2), torch.ones(2)]
    dist.reduce(one, 1, dist.ReduceOp.MAX)
    dist.gather(one, two if rank == 0 else None, 0)
    dist.scatter(one, two if rank == 1 else None, 1)
    dist.all_reduce(torch.ones(2, 3) if rank else torch.ones(6), dist.ReduceOp.PRODUCT)
    dist.all_reduce(torch.eye(3)[: 3 - rank].sum(0).to_sparse())
    dist.all_reduce(torch.ones(2, dtype=torch.complex64))
    dist.monitored_barrier()
    dist.scatter_object_list([None], ["a", "bb" * 50] if rank == 0 else None)
    with torch.inference_mode():
        dist.all_reduce(torch.ones(2), async_op=True).wait()
        assert funcol.all_reduce(torch.ones(2), "sum", dist.group.WORLD).tolist() == [2, 2]
    with torch.profiler.profile() as profile:
        dist.all_reduce(one)
    assert "c10d::allreduce_" in [event.name for event in profile.events()]


def a_call_that_the_backend_refuses(rank):
    if rank == 0:
        with contextlib.suppress(ValueError, RuntimeError):
            dist.all_gather([], torch.ones(2))
    summed(torch.ones(3))


def groups_of_one_and_groups_made_again(rank):
    dist.all_reduce(torch.ones(1 + rank), group=dist.new_group([rank]))
    for _ in range(2):
        group = dist.new_group([0, 1])
        dist.barrier(group)
        dist.destroy_process_group(group)


def tensors_are_not_kept_alive(rank):
    gc.disable()
    for name, size in {"a": 2, "b": 2}.items():
        tensor = torch.ones(size) * len(name)
        dist.all_reduce(tensor)
        reference = weakref.ref(tensor)
        del tensor
        time.sleep(0.05)  # gloo's own thread holds it for a moment
        assert reference() is None
    gc.enable()


def compiled(rank):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def step(x):
        y = funcol.all_reduce(x * 2, "sum", dist.group.WORLD) + 1
        torch._dynamo.graph_break()
        dist.all_reduce(y, async_op=True).wait()
        return y + 1

    assert torch.compile(step, backend=backend)(torch.ones(2)).tolist() == [11, 11]
    assert torch.compile(lambda x: summed(x + 1), backend="aot_eager")(torch.ones(2)).tolist() == [4, 4]
    assert not any("lockstep_recorder" in str(node.meta) for graph in graphs for node in graph.graph.nodes)


def a_loader_with_workers(rank):
    for batch in torch.utils.data.DataLoader(torch.ones(4, 2), num_workers=1, multiprocessing_context="fork"):
        summed(batch)


def a_thread_that_answers_late(rank):
    """Both main threads wait for each other, for longer than it takes to end a job."""
    if rank == 0:
        threading.Timer(6, lambda: dist.send(torch.ones(1), 1)).start()
    answered_by_rank_0(rank)


def answered_by_rank_0(own):
    dist.recv(torch.ones(1), 1 - own)
    if own == 1:
        dist.send(torch.ones(1), 0)


def a_callback_that_answers_late(rank):
    with ThreadPoolExecutor(1) as pool:
        if rank == 0:
            pool.submit(time.sleep, 6).add_done_callback(lambda _: dist.send(torch.ones(1), 1))
        answered_by_rank_0(rank)


def a_thread_that_answers_late_once_it_is_fed(rank):
    jobs = queue.Queue()
    if rank == 0:
        threading.Thread(target=lambda: dist.send(jobs.get(), 1)).start()
        threading.Thread(target=lambda: (time.sleep(6), jobs.put(torch.ones(1)))).start()
    answered_by_rank_0(rank)


def a_thread_that_answers_late_through_an_object(rank):
    class Link:
        def tell(self):
            dist.send(torch.ones(1), 1)

    def later(link):
        time.sleep(6)
        link.tell()

    if rank == 0:
        threading.Thread(target=later, args=(Link(),)).start()
    answered_by_rank_0(rank)
