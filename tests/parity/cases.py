"""Scripts whose output, files and exit status must not depend on where they run."""

import re

# A script that can't run fails alike everywhere, and so proves nothing.
BROKEN = re.compile(r"not found|syntax ?error|Traceback", re.IGNORECASE)


def python(source):
    return f"#!/usr/bin/python3 -S\n{source.strip()}\n"


PROCESS = {
    "user and groups": 'id; whoami; id -Gn; getent passwd "$USER"; echo ~; stat -c %U:%G .',
    "large reservation": "dd if=/dev/null bs=3G count=1 status=none; echo $?",
    "umask": "umask; touch file; mkdir folder; umask 027; touch private; mkdir closed",
    "limits": "ulimit -Sa | grep -v pending; ulimit -Hn; ulimit -Hs; nice",
    "host name": 'test "$(hostname)" = "$SLURMD_NODENAME" && getent hosts localhost | wc -l',
    "cpu count": "nproc; echo $SLURM_CPUS_ON_NODE",
    "time zone": "date +%Z; TZ=Asia/Kolkata date -d @0",
    # A guest's clock lags by as long as the host's time took to reach it.
    "clock agrees with files": "before=$(date +%s); touch f; after=$(date +%s); t=$(stat -c %Y f);"
    " echo $((before - 2 <= t && t <= after + 6))",
    "site task prolog": 'echo "$LAB_TASK_PROLOG"',
    "open descriptors": "ls /proc/self/fd",
    "signal state": "grep -E '^Sig(Blk|Ign)' /proc/self/status",
    "task pid": 'test "$SLURM_TASK_PID" = $$ && echo same',
    "exit status": "exit 42",
    "death by signal": "kill -SEGV $$",
    "missing interpreter": "echo '#!/no/such' >s; chmod +x s; ./s 2>/dev/null; echo $?",
    "orphans are reaped": "(sleep 0.1 & echo $! >/dev/shm/$$); p=$(cat /dev/shm/$$);"
    " rm /dev/shm/$$;"
    " while [ -e /proc/$p ]; do sleep 0.1; done; echo gone",
    "background job outlives the script": "sleep 1000 & echo started",
    "user namespaces": "unshare -Ur id -u",
    "devices": "head -c 4 /dev/zero | od -An; head -c 9 /dev/urandom | wc -c;"
    " echo x 2>&1 >/dev/full",
}

STDIO = {
    "both streams": "echo out; echo err >&2",
    "reopened streams": "echo out >/dev/stdout; echo err >/dev/stderr; cat /dev/stdin",
    "no final newline": "printf 'a\\0b\\377'",
    "process substitution": "diff <(echo a) <(echo b)",
    "closed pipe": 'yes | head -1; echo "${PIPESTATUS[@]}"',
}

FILES = {
    "write and append": "echo a >f; echo b >>f; cat f; echo c >f; truncate -s 5000 g; cp g h",
    "large file": "seq 600000 >f; sha256sum f; tail -c 7 f;"
    " dd if=f of=g bs=4097 skip=3 status=none",
    "odd names": "touch -- -x $'new\\nline' $'\\xff' 'a b' $(printf 'n%.0s' {1..255}); ls -b",
    "many names": "mkdir d; cd d; touch {1..700}; ls | wc -l; rm {1..700..2}; ls | sha1sum",
    "rename": "mkdir -p a/b; echo 1 >a/b/f; echo 2 >g; cd a/b; mv ../../a ../../c; cat f;"
    " mv f ../../g; cat ../../g; basename $(dirname $(pwd -P))",
    "links": "echo 1 >a; ln a b; ln -s a c; ln -s nowhere d; echo 2 >>b; cat a c; stat -c %h a;"
    " [ a -ef b ] && echo same; rm a; cat b; readlink d; ln -sf b c; cat c",
    "unlinked open file": "exec 3<>f; rm f; echo kept >&3; cat /proc/self/fd/3;"
    " stat -L -c %h:%s /proc/self/fd/3; ls",
    "permissions": "touch f; chmod 400 f; (echo x >f) 2>/dev/null; echo $?; [ -w f ]; echo $?;"
    " cat /etc/shadow; touch /etc/new; chown root f; chgrp research f; stat -c %G f;"
    " ./f 2>/dev/null",
    "setgid folder": "mkdir d; chgrp research d; chmod g+s d; mkdir d/e; touch d/e/f;"
    " stat -c %G d/e/f",
    "errors": "mkdir d; touch d/f; rmdir d; mkdir d; cat d; ln d e; mv d d/x; cat d/f/g; cat no",
    "times": "touch -d @1000000000.123456789 f; cp -p f g; ln -s f l; touch -h -d @5 l;"
    " stat -c %.9Y f g l",
    "sparse file": "truncate -s 1M f; echo x >>f; cp --sparse=always f g; cmp f g;"
    " fallocate -l 9000 h",
    "archive": "tar -C /usr/share -cf t.tar common-licenses; tar xf t.tar; rm t.tar;"
    " diff -r common-licenses /usr/share/common-licenses",
    "walk": "find /usr/include/linux -printf '%p %s %m %y\\n' | sort | sha1sum",
    "new program": "cp /usr/bin/echo p; ./p one; cp /usr/bin/printf p; ./p '%s\\n' two; rm p",
    "parallel appends": "for w in 1 2 3; do (for i in {1..40}; do echo $w.$i >>f; done) & done;"
    " wait;"
    " sort -o f f",
    "named pipe": "mkfifo p; echo through >p & cat p; wait",
    "unlinked pipe": "mkfifo p; exec 3<>p; rm p; echo through >&3; sleep 0.2;"
    " stat -Lc '%F %h' /dev/fd/3; head -1 <&3",
    "temporary files": "f=$(mktemp); echo 1 >$f; mv $f kept; d=$(mktemp -d -p /dev/shm); rmdir $d",
    "free space": "[ $(stat -f -c %b .) -gt 0 ] && stat -f -c %l .",
    "flock": "exec 3>l; flock 3; flock -n l true; echo $?; flock -w 0.2 l true; echo $?; exec 3>&-;"
    " for i in {1..20}; do flock -n l true || echo busy; done",
    "sqlite": "sqlite3 db 'create table t(x); insert into t values (1), (2)';"
    " sqlite3 db 'select sum(x) from t'; rm db",
    "sqlite in wal mode": "sqlite3 db 'pragma journal_mode=wal; create table t(x)'; for w in 1 2;"
    " do"
    " for i in {1..5}; do sqlite3 -cmd '.timeout 60000' db 'insert into t values (1)'; done & done;"
    " wait; sqlite3 db 'select count(*) from t; pragma integrity_check'; rm db",
    "record locks": python("""
import fcntl, os
def contend(start):
    if os.fork() == 0:
        try:
            fcntl.lockf(os.open("f", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB, 10, start)
            os._exit(0)
        except BlockingIOError:
            os._exit(1)
    print(os.wait()[1], flush=True)
fd = os.open("f", os.O_RDWR | os.O_CREAT, 0o644)
fcntl.lockf(fd, fcntl.LOCK_EX, 10, 0)
contend(5), contend(10)
other = os.open("f", os.O_RDWR)
fcntl.lockf(other, fcntl.LOCK_EX, 10, 0)
contend(0)
os.close(other)
contend(0)
"""),
    "locks on files that can't be written": python("""
import fcntl, os
fd = os.open("f", os.O_RDWR | os.O_CREAT, 0o444)
index = os.open("db-shm", os.O_RDONLY | os.O_CREAT, 0o444)
def is_free():
    if os.fork() == 0:
        try:
            fcntl.lockf(os.open("f", os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
            os._exit(0)
        except BlockingIOError:
            os._exit(1)
    print(os.wait()[1] == 0, flush=True)
fcntl.lockf(index, fcntl.LOCK_SH | fcntl.LOCK_NB)
fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
is_free()
os.close(os.dup(fd))
is_free()
"""),
    "shared mapping": python("""
import mmap, os
fd = os.open("f", os.O_RDWR | os.O_CREAT, 0o644)
os.ftruncate(fd, 20000)
shared = mmap.mmap(fd, 0)
if os.fork() == 0:
    shared[9000:9005] = b"child"
    os._exit(0)
os.wait()
print(shared[9000:9005], os.pread(fd, 5, 9000))
os.pwrite(fd, b"write", 9000)
print(shared[9000:9005])
shared[:4] = b"last"
"""),
    "sockets": python("""
import socket
for family, address in (socket.AF_UNIX, "s"), (socket.AF_INET, ("localhost", 0)):
    server, client = socket.socket(family), socket.socket(family)
    server.bind(address), server.listen()
    client.connect(server.getsockname()), client.send(b"hello")
    print(server.accept()[0].recv(5))
"""),
    "attributes and nameless files": python("""
import os
fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o640)
os.write(fd, b"data")
os.link(f"/proc/self/fd/{fd}", "f", dst_dir_fd=os.open(".", os.O_PATH), follow_symlinks=True)
os.setxattr("f", "user.a", b"1")
print(os.listxattr("f"), os.getxattr("f", "user.a"))
os.removexattr("f", "user.a")
fd = os.open("g", os.O_WRONLY | os.O_CREAT, 0o444)
os.write(fd, b"read-only"), os.ftruncate(fd, 4), os.fsync(fd)
"""),
    "shared memory": python("""
from _multiprocessing import SemLock
print(SemLock(1, 1, 1, "/parity", True).acquire())
"""),
}

# These need Slurm's commands inside the job.
STEPS = {
    "tasks": "srun --overlap -n2 sh -c 'echo $SLURM_PROCID $(nproc)' | sort",
    "step status": "srun --overlap -n1 sh -c 'exit 3' 2>/dev/null; echo $?",
    "step stdin": "seq 3 | srun --overlap -n1 tac",
    "step in a temporary folder": "cd $(mktemp -d); echo here >f; srun --overlap -n1 cat f;"
    " rm -r $PWD",
    "step environment": "LD_LIBRARY_PATH=/x A=$'1\\n2' srun --overlap -n1"
    " sh -c 'echo $LD_LIBRARY_PATH $A'",
    "step limits": "ulimit -Sn 321; umask 077; srun --overlap -n1 bash -c 'ulimit -n; umask'",
    "path lookup": "mkdir bin; printf '#!/bin/sh\\necho ${0#$PWD}' >bin/p; chmod +x bin/p;"
    " PATH=$PWD/bin:$PATH srun --overlap -n1 p; srun --overlap -n1 ./bin/p;"
    " srun --overlap -n1 bin/p;"
    " srun --overlap -n1 absent 2>/dev/null; echo $?",
    "multi-prog": "printf '0 echo zero %%t\\n1 printenv LAB_TASK_PROLOG\\n' >c;"
    " srun --overlap -n2 --multi-prog c | sort",
    "parallel steps": "for s in 'a b' 'b a'; do srun --overlap -n1 bash -c"
    " 'touch $0; until [ -e $1 ]; do sleep 0.1; done' $s & done; wait",
    "queries": "squeue -h -j $SLURM_JOB_ID -o '%u %T'; scontrol show hostnames 'n[1-2]';"
    " scontrol show job 999999; echo $?; scontrol update NodeName=plain1 State=DRAIN Reason=x;"
    " echo $?",
    "commands leave stdin alone": "printf '#!/bin/sh\\n' >s; seq 3 | while read n; do"
    " squeue >/dev/null; sbatch --test-only s 2>/dev/null; echo $n $?; done",
    "submitting": "s=$(mktemp); printf '#!/bin/sh\\necho \"$@\" $A' >$s; A=env;"
    " export A; sbatch -Q -W -o one $s x y >/dev/null & sbatch -Q -W -o two <$s >/dev/null; wait;"
    " rm $s",
}

SCRIPTS = PROCESS | STDIO | FILES | STEPS
