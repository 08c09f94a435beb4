"""Writes its step's id to `ready`, then adds a line to `got` for each signal, until `done` exists."""
import os
import signal

EVERY = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
signal.pthread_sigmask(signal.SIG_BLOCK, EVERY)
with open("ready", "w") as ready:
    print(os.environ["SLURM_JOB_ID"] + "." + os.environ["SLURM_STEP_ID"], file=ready)
while not os.path.exists("done"):
    if info := signal.sigtimedwait(EVERY, 0.05):
        with open("got", "a") as got:
            print(info.si_signo, file=got)
