"""The Python side of `serialize rehearse`. It runs a script as many ranks, on a CPU, under the recorder of `watch`.

    parent       imports the libraries once, and forks the ranks
    preload      which libraries those are
    rank         runs the script, and tells how it failed
    detours      errors that the script catches, and would not meet on a cluster; lacks says which those are
    handlers     how those are seen before Python 3.12
    link         the rank's one connection to `serialize`, and the calls that are on their way
    standing     whether the rank can move

These change PyTorch, each in its function `install`:

    groups       gloo and NCCL, as stand-ins that connect to nothing
    collectives  c10d's ops, carried over the link; works has their waits
    reducer      DDP's buckets, on the GPU of its parameters
    marks        what is known of a tensor: its GPU, and whether it is hollow or made up
    hollow       the dispatch mode that passes marks on, and skips large ops; shapes has their results
    devices      tensors that say they are on a GPU
    cuda         the module torch.cuda; its parts are in streams, graphs and generators
    replicas     copies between a process's GPUs, for DataParallel
    commands     the script's calls of nvidia-smi, for which smi stands in
    autocast     the types in which a GPU would run each op
    tools        the compiler, the profilers and the launcher
    kernels      ops that only GPUs have
    checkpoints  saving and loading without the weights
"""
