#!/usr/bin/env bash
# Starts Slurm with two nodes, in the current folder. It is for root, in namespaces of its own.
# Usage: start.sh SERVERS, the folder in which scripts/setup has unpacked Slurm.
set -euo pipefail

servers=$1
plugins=$servers/usr/lib/x86_64-linux-gnu/slurm-wlm
export PATH=$servers/usr/bin:$servers/usr/sbin:$PATH:/usr/sbin
export SLURM_CONF=$PWD/slurm.conf LD_LIBRARY_PATH=$plugins
# Slurm takes a machine with only 127.0.0.1 for one with no IPv4.
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname cluster
echo "127.0.0.2 cluster localhost" >hosts
mount --bind hosts /etc/hosts

echo CgroupPlugin=cgroup/v1 >cgroup.conf
# Slurm counts a GPU only if it has a device.
printf 'Name=gpu File=/dev/%s\n' zero full >gres.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=cluster
AuthType=auth/none
CredType=cred/none
PluginDir=$plugins
GresTypes=gpu
SlurmUser=root
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=bf_interval=1
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/control.pid
SlurmdPidFile=$PWD/%n.pid
NodeName=first NodeAddr=cluster NodeHostname=cluster Port=17001 CPUs=32 Gres=gpu:2
NodeName=second NodeAddr=cluster NodeHostname=cluster Port=17002 CPUs=32 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
END
mkdir state spool-first spool-second
# Under Debian's names, the daemons do not take themselves for daemons, and ignore GPUs.
ln -s "$servers/usr/sbin/slurmctld-wlm" slurmctld
ln -s "$servers/usr/sbin/slurmd-wlm" slurmd
ln -s "$servers/usr/sbin/slurmstepd-wlm" slurmstepd
./slurmctld -D &
for node in first second; do
    ./slurmd -D -N $node -d "$PWD/slurmstepd" &
done
until [[ $(sinfo --noheader --states=idle --format=%D 2>/dev/null) == 2 ]]; do sleep 0.1; done
export -p >environment
echo "the cluster is up"
wait
