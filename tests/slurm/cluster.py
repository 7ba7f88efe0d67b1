"""A real Slurm of one node. It listens on loopback, and keeps everything in one directory."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess
from pathlib import Path

from support.lab import ROOT, wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={path}/munge.socket
PluginDir={plugins}
PlugStackConfig={path}/plugstack.conf
StateSaveLocation={path}/state
SlurmdSpoolDir={path}/spool
SlurmctldPidFile={path}/slurmctld.pid
SlurmdPidFile={path}/slurmd.pid
MailProg=/bin/true
# No cgroup plug-in.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
# The node is as stated here, whatever the host has.
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=65536 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES MaxTime=1-0
"""


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [a.getsockname()[1], b.getsockname()[1]]


def stand_in_driver(root):
    """GPU-0 and GPU-1. Jails get plain files for them, which any file system lets them open."""
    (root / "dev").mkdir(parents=True)
    for name in "nvidia0", "nvidia1", "nvidiactl", "nvidia-uvm":
        (root / "dev" / name).touch()
        (root / "dev" / name).chmod(0o666)
    for number in range(2):
        bus = root / f"proc/driver/nvidia/gpus/0000:0{number}:00.0"
        bus.mkdir(parents=True)
        (bus / "information").write_text(f"GPU UUID: GPU-{number}\nDevice Minor: {number}\n")
        # Slurm takes only a device, but never opens it.
        os.mknod(root / f"nvidia{number}", stat.S_IFCHR, os.stat(os.devnull).st_rdev)
    return root


class Cluster:
    def __init__(self, path):
        self.path, self.ports, self.daemons = path, free_ports(), {}
        # A copy, which an ordinary user can reach.
        self.root = shutil.copytree(ROOT / "target/slurm/root", path / "root", symlinks=True)
        # Debian gives them these names on installing. Under another, a daemon ignores the GPUs.
        for daemon in list(self.root.glob("usr/sbin/*-wlm")):
            daemon.rename(daemon.with_name(daemon.name.removesuffix("-wlm")))
        [plugins] = self.root.glob("usr/lib/*/slurm-wlm")
        text = CONFIGURATION.format(path=path, ports=self.ports, plugins=plugins)
        (path / "slurm.conf").write_text(text)
        for name in ["state", "spool"]:
            (path / name).mkdir()
        self.driver = stand_in_driver(path / "driver")
        (path / "gres.conf").write_text(f"Name=gpu File={self.driver}/nvidia[0-1]\n")
        self.environment = {
            "PATH": f"{self.root}/usr/bin:{self.root}/usr/sbin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
            "SLURM_CONF": str(path / "slurm.conf"),
        }

    def __call__(self, *command):
        return subprocess.check_output(command, env=self.environment, text=True)

    def start(self, name, *arguments):
        # A daemon binds to the address of the host's name, so it gets a name of its own.
        named = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
        with open(self.path / f"{name}.log", "a") as log:
            self.daemons[name] = subprocess.Popen(
                [*named, name, *arguments],
                env=self.environment,
                cwd=self.path,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, name):
        with self.daemons.pop(name) as daemon:
            daemon.terminate()

    def wait_for(self, condition, what):
        def while_alive():
            for name, daemon in self.daemons.items():
                assert daemon.poll() is None, (self.path / f"{name}.log").read_text()
            return condition()

        return wait_for(while_alive, what)

    def jobs(self, fields="%i", states="PENDING,RUNNING,COMPLETING"):
        listed = self("squeue", "--noheader", "--array", "--format", fields, "--states", states)
        return listed.splitlines()

    def empty(self):
        self("scancel", "--partition=main")
        self.wait_for(lambda: not self.jobs(), "an empty queue")

    def listeners(self):
        """The local addresses, in the kernel's hex, at which its two ports are open."""
        tables = Path("/proc/net").glob("tcp*")
        rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        bound = [row[1].split(":") for row in rows if row[3] == "0A"]
        return [address for address, port in bound if int(port, 16) in self.ports]


@contextlib.contextmanager
def running(path):
    cluster = Cluster(path)
    try:
        cluster("mungekey", "--keyfile", path / "munge.key")
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={path}/munge.{suffix}" for option, suffix in files.items()]
        cluster.start("munged", "--foreground", *options)
        cluster.wait_for((path / "munge.socket").exists, "munged")
        cluster.start("slurmctld", "-D")
        cluster.start("slurmd", "-D", "-d", cluster.root / "usr/sbin/slurmstepd")
        cluster.wait_for(lambda: len(cluster.listeners()) == 2, "Slurm's ports")
        assert cluster.listeners() == ["0100007F"] * 2
        cluster.wait_for(lambda: cluster("sinfo", "-h", "-o", "%T") == "idle\n", "the node")
        yield cluster
    finally:
        for name in reversed(list(cluster.daemons)):
            cluster.stop(name)
