#!/bin/sh
# mpirun for tests: any number of ranks, all on this machine, which give up their cores while they
# wait. Containers often forbid reading another process's memory, so messages are copied twice. A
# job that is still going after five minutes has deadlocked. Jobs that run at once would race to
# create and remove a shared session folder, so each has its own.
exec mpirun --allow-run-as-root --oversubscribe --timeout 300 \
  --mca orte_top_session_dir "${TMPDIR:-/tmp}/kina-mpirun-$$" \
  --mca plm isolated --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader \
  --mca btl_vader_single_copy_mechanism none --mca mpi_yield_when_idle 1 "$@"
