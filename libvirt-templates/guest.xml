<?xml version="1.0"?>
<!--
  A job's guest. To change it, copy this folder and name the copy as `templates` in tee.conf.
  On real hardware, the file named after the partition's protection is added at the end.

    ${name}        a value, as text
    if="name"      keeps the element only if that value is not empty; unless="name" does the reverse
    each="name"    repeats the element for each ${item} of a list, counted by ${index}
-->
<domain type="${domain_type}">
  <name>${name}</name>
  <memory unit="MiB">${memory_mib}</memory>
  <vcpu placement="static" cpuset="${cpus}">${cpu_count}</vcpu>
  <cputune>
    <vcpupin each="cpus" vcpu="${index}" cpuset="${item}"/>
  </cputune>
  <!-- A policy for the whole process: SEV pins memory before a per-region one would be applied. -->
  <numatune if="nodes">
    <memory mode="interleave" nodeset="${nodes}"/>
  </numatune>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <!-- SNP can't boot from pflash. -->
    <loader if="firmware" type="rom" stateless="yes">${firmware}</loader>
    <kernel>${image}/vmlinuz</kernel>
    <initrd>${image}/initrd.img</initrd>
    <!-- swiotlb: 16 MiB of bounce buffers, which emulation uses too. The rest skips slow probes. -->
    <cmdline>console=ttyS0 loglevel=1 panic=-1 swiotlb=32768,force cryptomgr.notests i8042.noaux i8042.nokbd 8250.nr_uarts=1 pci=lastbus=0 no_timer_check rcupdate.rcu_expedited=1 initcall_blacklist=tracer_init_tracefs,trace_eval_init</cmdline>
  </os>
  <features>
    <acpi/>
    <apic/>
    <smm state="off"/>
    <vmport state="off"/>
  </features>
  <cpu if="kvm" mode="host-passthrough" check="none" migratable="off">
    <topology sockets="1" cores="${cpu_count}" threads="1"/>
  </cpu>
  <cpu unless="kvm" mode="maximum" check="none">
    <topology sockets="1" cores="${cpu_count}" threads="1"/>
    <feature policy="disable" name="la57"/>
  </cpu>
  <on_poweroff>destroy</on_poweroff>
  <on_reboot>destroy</on_reboot>
  <on_crash>destroy</on_crash>
  <devices>
    <emulator>${qemu}</emulator>
    <controller type="usb" model="none"/>
    <memballoon model="none"/>
    <serial type="unix">
      <source mode="connect" path="${channels}/console"/>
    </serial>
    <!-- A confidential guest's devices reach only the memory that it shares: hence iommu="on". -->
    <controller type="virtio-serial" index="0" model="virtio-non-transitional" ports="4">
      <driver iommu="on"/>
      <address type="pci" bus="0" slot="2"/>
    </controller>
    <channel type="unix">
      <source mode="connect" path="${channels}/tee.tasks"/>
      <target type="virtio" name="tee.tasks"/>
    </channel>
    <channel type="unix">
      <source mode="connect" path="${channels}/tee.files"/>
      <target type="virtio" name="tee.files"/>
    </channel>
    <channel type="unix">
      <source mode="connect" path="${channels}/tee.commands"/>
      <target type="virtio" name="tee.commands"/>
    </channel>
    <interface if="network" type="user">
      <ip family="ipv4" address="${network}" prefix="24"/>
      <model type="virtio-non-transitional"/>
      <driver iommu="on"/>
      <rom enabled="no"/>
      <address type="pci" bus="0" slot="3"/>
    </interface>
  </devices>
</domain>
