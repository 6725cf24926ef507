#!/bin/bash
# Prints the state that this process has inherited, after enough work to be worth recording.
for ((round = 0; round < 50000; round++)); do :; done
ulimit -a
umask
trap -p
