"""What scripts for GPUs use. It needs 4 ranks on one machine."""

import copy
import io
import os
import pickle
import threading

import parts
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.join import Join
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    FullyShardedDataParallel,
    MixedPrecisionPolicy,
    StateDictType,
    fully_shard,
)
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

local = int(os.environ["LOCAL_RANK"])
device = torch.device(local)
torch.cuda.set_device(device)
options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
dist.init_process_group("nccl", device_id=device, pg_options=options)
rank, world = dist.get_rank(), dist.get_world_size()


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))


def train(model: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> None:
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    for _ in range(2):
        loss = model(torch.randn(4, 8, device=device)).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert loss.isfinite()


def check_devices() -> None:
    assert device == torch.device(f"cuda:{local}") == pickle.loads(pickle.dumps(device))
    x = torch.ones(2)
    for y in x.cuda(), x.to(local), x.to("cuda"), torch.ones(2, device=local), torch.tensor([1.0, 1], device=device):
        assert y.is_cuda and y.device == device and y.get_device() == local and (y * 2)[0].is_cuda
        assert y.to(device) is y and y.cpu().is_cpu and y.new_zeros(1).is_cuda and copy.deepcopy(y).is_cuda
        assert torch.zeros_like(y, device="cpu").is_cpu and x.type_as(y).is_cuda and "cuda" in repr(y)
    assert x.is_cpu and torch.cuda.FloatTensor([1]).is_cuda and x.type(torch.cuda.LongTensor).dtype == torch.long
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.device == device and torch.as_tensor([1]).is_cuda
    with torch.device("meta"):
        model = mlp()
    assert model[0].weight.is_meta and model.to_empty(device="cuda")[0].weight.is_cuda
    with torch.cuda.device(0):
        assert torch.ones(1, device="cuda").device.index == 0
    with torch.inference_mode():
        assert model(torch.ones(8).to(device)).reshape(2, 4).is_cuda
    seen = []
    thread = threading.Thread(target=lambda: seen.append((x.to(device) + 1).device))
    thread.start()
    thread.join()
    assert seen == [device]


def check_a_global_rank_is_no_device() -> None:
    try:
        torch.cuda.set_device(4)
    except RuntimeError as error:
        assert "invalid device ordinal" in str(error)
    else:
        raise AssertionError("a machine has four GPUs")


def check_queries() -> None:
    cuda = torch.cuda
    assert cuda.is_available() and cuda.device_count() == 4 and cuda.current_device() == local
    assert cuda.get_device_capability() >= (8, 0) and cuda.is_bf16_supported() and cuda.get_device_name(0)
    assert torch.backends.cudnn.is_available() and torch.backends.cudnn.version() >= 9000
    assert torch.accelerator.current_accelerator().type == "cuda" and torch.accelerator.device_count() == 4
    assert torch.accelerator.current_device_index() == local and torch.get_device_module() is cuda
    assert dist.is_nccl_available() and dist.get_backend() == dist.group.WORLD.name() == "nccl" and cuda.nccl.version()
    cuda.empty_cache(), cuda.reset_peak_memory_stats(), cuda.memory_summary(), torch.accelerator.synchronize()
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cuda.preferred_blas_library("cublaslt")
    with cuda.nvtx.range("step"), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as run:
        torch.ones(1, device=device).add_(1)
    assert run.profiler.profiler_kind == torch.autograd.ProfilerState.KINETO  # which records no CUDA events
    assert "aten::add_" in {event.key for event in run.key_averages()}
    with torch.autograd.profiler.emit_nvtx():
        torch.futures.Future(devices=[device]).set_result(None)


def check_memory_in_use() -> None:
    cuda, accelerator = torch.cuda, torch.accelerator
    used = cuda.memory_allocated(), accelerator.max_memory_reserved(), *cuda.mem_get_info()  # made up
    assert 0 < used[0] < used[1] < used[2] < used[3] == cuda.get_device_properties(device).total_memory
    cuda.memory._dump_snapshot(f"snapshot{rank}")
    assert os.path.getsize(f"snapshot{rank}")


def check_where_results_are() -> None:
    x = torch.ones(2, 3, device=device, requires_grad=True)
    assert x.new(2).is_cuda and torch.zeros_like(input=x).is_cuda and x.to_sparse().to_dense().is_cuda
    assert isinstance(x, torch.cuda.FloatTensor) and x.type(torch.LongTensor).is_cpu
    assert nn.LazyLinear(2).cuda()(x).is_cuda and functional.all_gather_tensor(x.data, 0, dist.group.WORLD).is_cuda
    assert nn.utils.rnn.pack_padded_sequence(x[..., None], [2, 1, 1]).batch_sizes.is_cpu
    assert torch.histc(torch.tensor([0, 1, 1], device=device), 2).tolist() == [1, 2]
    assert torch.mm(x.data.half(), x.data.half().T, out_dtype=torch.float32).dtype == torch.float32
    x.cpu().sum().backward()
    assert x.grad.is_cuda
    with torch.device("cuda"):
        assert torch.fft.fftfreq(4).is_cuda


def check_streams() -> None:
    side, x = torch.cuda.Stream(priority=-1), torch.ones(2).pin_memory().cuda(non_blocking=True)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        dist.all_reduce(x)
        x.record_stream(side)
    torch.cuda.current_stream().wait_event(side.record_event())
    work = dist.all_reduce(x, async_op=True)
    torch.cuda.synchronize()
    end.record()
    assert x.tolist() == [16, 16] and work.is_completed() and start.elapsed_time(end) > 0
    dist.all_reduce(x, async_op=True).block_current_stream()
    again = torch.cuda.stream(side)
    for _ in range(2):
        with again:
            x += 1
    assert isinstance(side, torch.Stream) and torch.Stream(device).device == device


def check_a_gpu_has_its_own_random_numbers() -> None:
    torch.manual_seed(1)
    on_cpu, on_gpu = torch.rand(1), torch.rand(1, device=device)
    torch.manual_seed(1)
    state = torch.cuda.get_rng_state()
    nn.functional.dropout(torch.ones(1 + rank, device=device))
    torch.cuda.set_rng_state(state)
    assert torch.rand(1, device=device) == on_gpu and torch.rand(1) == on_cpu
    own = torch.Generator(device).set_state(state)
    twin = copy.deepcopy(own)
    assert torch.empty(1, device=device).uniform_(generator=own) == on_gpu and own.get_offset() > 0
    assert torch.rand(1, device=device, generator=twin) == on_gpu != torch.rand(1, device=device, generator=twin)


def check_mixed_precision() -> None:
    model = DistributedDataParallel(mlp().cuda(), device_ids=[local], gradient_as_bucket_view=True)
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
    for (x,) in DataLoader(TensorDataset(torch.randn(8, 8)), batch_size=4, pin_memory=True, num_workers=1):
        assert x.is_pinned()
        with torch.autocast("cuda"):
            out = model(x)
        assert out.dtype == torch.float16 and out.is_cuda
        scaler.scale(out.float().mean()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        assert all(p.grad.is_cuda for p in model.parameters())
    with torch.cuda.amp.autocast(dtype=torch.bfloat16):
        out = checkpoint(model.module, x.cuda(), use_reentrant=False)
    assert out.dtype == torch.bfloat16 and not torch.is_autocast_enabled()
    out.sum().backward()


def check_autocast_gives_the_types_of_a_gpu() -> None:
    wide = torch.ones(2, 2, device=device)
    with torch.autocast("cuda", torch.bfloat16):
        narrow = wide @ wide
        results = narrow.sum(), narrow.softmax(0), narrow**2, torch.layer_norm(narrow, [2]), wide[0].dot(narrow[0])
        assert {result.dtype for result in results} == {torch.float32}
        results = narrow.sum(dtype=torch.bfloat16), wide.mv(wide[0]), nn.LSTM(2, 2).cuda()(wide)[0]
        assert {result.dtype for result in results} == {torch.bfloat16}
    with torch.autocast("cpu"):
        assert narrow.cpu().sum().dtype == torch.einsum("ab,bc", wide.cpu(), wide.cpu()).dtype == torch.bfloat16


def check_autocast_leaves_other_devices_alone() -> None:
    def types() -> list[torch.dtype]:
        return [(x @ x).dtype for x in (torch.ones(2, 2), torch.ones(2, 2, device=device))]

    with torch.autocast("cuda"):
        assert types() == [torch.float32, torch.float16] and not torch.is_autocast_enabled("cpu")
        with torch.autocast("cpu"):
            assert types() == [torch.bfloat16, torch.float16]
        with torch.autocast("cpu", enabled=False):
            assert types() == [torch.float32, torch.float16]
    with torch.autocast("cpu"):
        assert types() == [torch.bfloat16, torch.float32] and not torch.is_autocast_enabled()
    assert types() == [torch.float32, torch.float32]


def check_ddp_on_a_group_with_two_backends() -> None:
    model = DistributedDataParallel(mlp().cuda(), process_group=dist.new_group(backend="cpu:gloo,cuda:nccl"))
    model._register_builtin_comm_hook(dist.BuiltinCommHookType.ALLREDUCE)
    with Join([model]):
        for _ in range(rank + 1):
            model(torch.ones(8, device=device)).sum().backward()


def check_data_parallel() -> None:
    model, x = mlp().cuda(0), torch.randn(6, 8, device="cuda:0")
    plain, seen = copy.deepcopy(model), set()
    model.register_forward_pre_hook(lambda part, args: seen.add((args[0].get_device(), part[0].weight.get_device())))
    out = nn.DataParallel(model)(x)
    (out.sum() + plain(x).sum()).backward()
    assert seen == {(0, 0), (1, 1), (2, 2)} and out.device == model[0].weight.grad.device == x.device
    assert torch.allclose(out, plain(x), atol=1e-5)
    assert torch.allclose(model[0].weight.grad, plain[0].weight.grad, atol=1e-5)


def check_compile() -> None:
    model = torch.compile(mlp().cuda(), mode="max-autotune", fullgraph=True)
    assert isinstance(model._orig_mod, nn.Sequential)
    train(DistributedDataParallel(model, device_ids=[device]))
    torch.compiler.cudagraph_mark_step_begin(), torch.compiler.reset()
    assert torch.jit.script(scripted)(torch.ones(2, device=device)).tolist() == [2, 2]


def scripted(x: torch.Tensor) -> torch.Tensor:
    return x + torch.ones(2, device=x.device)


def check_attention() -> None:
    q = torch.randn(1, 2, 16, 16, device=device, requires_grad=True)
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 16, 16, device=device)
    out = torch.compile(flex_attention)(q, q, q, block_mask=mask)
    out.sum().backward()
    assert torch.allclose(out, nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True), atol=1e-4)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert nn.functional.scaled_dot_product_attention(q, q, q, dropout_p=0.1).is_cuda


def check_context_parallel_attention() -> None:
    whole = torch.arange(256.0, device=device).view(1, 2, 16, 8).cos().requires_grad_()
    expected = nn.functional.scaled_dot_product_attention(whole, whole, whole, is_causal=True)
    q = whole.detach().clone()
    with context_parallel(init_device_mesh("cuda", (world,)), buffers=[q], buffer_seq_dims=[2], no_restore_buffers={q}):
        out = nn.functional.scaled_dot_product_attention(q.requires_grad_(), q, q, is_causal=True)
        out.sum().backward()
    expected.sum().backward()
    sums = torch.stack([out.detach().square().sum(), q.grad.square().sum()])
    dist.all_reduce(sums)
    assert torch.allclose(sums, torch.stack([expected.square().sum(), whole.grad.square().sum()]), rtol=1e-3)


def check_graphs() -> None:
    graph, x, runs = torch.cuda.graphs.CUDAGraph(), torch.zeros(1, device=device), torch.zeros(1, device=device)
    with torch.cuda.graph(graph):
        runs += 1
        y = x + 1
        dist.all_reduce(y)
    x.fill_(2)
    graph.replay()
    assert y.item() == 3 * world and runs.item() == 1


def check_sync_batch_norm() -> None:
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.BatchNorm1d(2, momentum=1.0))).cuda()
    x = torch.full((3, 2), float(rank), device=device, requires_grad=True)
    out = DistributedDataParallel(model, device_ids=[local])(x)
    (out * (rank + 1) ** 2).sum().backward()
    whole = torch.arange(4.0).repeat_interleave(3)[:, None].repeat(1, 2).requires_grad_()
    plain = nn.BatchNorm1d(2, momentum=1.0)
    expected = plain(whole)
    (expected * (whole.detach() + 1) ** 2).sum().backward()
    assert torch.allclose(out, expected[3 * rank]) and torch.allclose(x.grad, whole.grad[3 * rank], atol=1e-5)
    assert torch.allclose(model[0].running_var, plain.running_var)


def check_sharding() -> None:
    model = FullyShardedDataParallel(mlp(), device_id=local, use_orig_params=True, sync_module_states=True)
    train(model)
    with FullyShardedDataParallel.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
        dcp.save(model.state_dict(), checkpoint_id="first")
        dcp.load(model.state_dict(), checkpoint_id="first")
    train(fully_shard(mlp(), offload_policy=CPUOffloadPolicy()))
    model = DistributedDataParallel(mlp().cuda())
    train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))


def check_mesh() -> None:
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
    model = parallelize_module(mlp().cuda(), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fully_shard(model, mesh=mesh["dp"], mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    nn.init.normal_(model[0].weight)
    assert model[0].weight.device == device
    train(model)
    before = model[0].weight.full_tensor()
    dcp.save(model.state_dict(), checkpoint_id="sharded")
    nn.init.zeros_(model[0].weight)
    dcp.load(model.state_dict(), checkpoint_id="sharded")
    assert torch.equal(model[0].weight.full_tensor(), before)


def check_pipeline() -> None:
    schedule = Schedule1F1B(PipelineStage(mlp().cuda(), rank, world, device), 4, loss_fn=nn.functional.mse_loss)
    x, losses = torch.randn(8, 8, device=device), []
    schedule.step(*[x][: rank == 0], **({"target": x, "losses": losses} if rank == world - 1 else {}))
    assert len(losses) == 4 * (rank == world - 1)


def check_saving() -> None:
    file = io.BytesIO()
    torch.save(torch.ones(2, device=device), file)
    for location, expected in (None, device), ("cpu", torch.device("cpu")), ("cuda:1", torch.device(1)):
        assert torch.load(io.BytesIO(file.getvalue()), map_location=location).device == expected


def check_a_custom_op_with_only_a_shape() -> None:
    @torch.library.custom_op("mine::fused", mutates_args=(), device_types="cuda")
    def fused(x: torch.Tensor) -> torch.Tensor:
        raise AssertionError("there is no GPU")

    fused.register_fake(lambda x: x.new_empty(3))
    assert fused(torch.ones(2, device=device)).shape == (3,)


parts.run(globals())
