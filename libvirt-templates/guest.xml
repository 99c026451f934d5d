<?xml version="1.0"?>
<!--
  A job's guest. To change it, copy this folder and name the copy as `templates` in tee.conf.
  On real hardware, the file named after the partition's protection is added at the end.

    ${name}        a value, as text
    if="name"      keeps the element only if that value is not empty; unless="name" does the reverse
    each="name"    repeats the element for each ${item} of a list, counted by ${index}

  `cells` is a table, empty unless memory is mirrored. For each of the guest's NUMA nodes it has the
  host's node (${item}), the vCPUs (${item2}), the MiB (${item3}) and a list of distances (item4).
-->
<domain type="${domain_type}" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
  <name>${name}</name>
  <memory unit="MiB">${memory_mib}</memory>
  <vcpu placement="static" cpuset="${cpus}">${cpu_count}</vcpu>
  <cputune>
    <vcpupin each="cpus" vcpu="${index}" cpuset="${item}"/>
    <!-- A vCPU that never halts must yield at once to QEMU's I/O and to the file server. -->
    <vcpusched if="exclusive" each="cpus" vcpus="${index}" scheduler="idle"/>
  </cputune>
  <!-- A policy for the whole process: SEV pins memory before a per-region one would be applied. -->
  <numatune if="nodes">
    <memory mode="interleave" nodeset="${nodes}"/>
    <memnode each="cells" cellid="${index}" mode="preferred" nodeset="${item}"/>
  </numatune>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <!-- SNP can't boot from pflash. -->
    <loader if="firmware" type="rom" stateless="yes">${firmware}</loader>
    <kernel>${image}/vmlinuz</kernel>
    <initrd>${image}/initrd.img</initrd>
    <!-- swiotlb: the bounce buffers, which emulation uses too. tsc: a guest that was kept
         waiting would blame its clock. one_cpu: without KVM the agent starts the other CPUs, since
         QEMU 7.2 can run stale code on one while the booting kernel patches it on another.
         The rest skips slow probes, tracing and self-tests. -->
    <cmdline>console=ttyS0 loglevel=1 panic=-1 swiotlb=${bounce_slabs},force cryptomgr.notests i8042.noaux i8042.nokbd 8250.nr_uarts=1 pci=lastbus=0 no_timer_check tsc=nowatchdog ${one_cpu} rcupdate.rcu_expedited=1 initcall_blacklist=tracer_init_tracefs,trace_eval_init,ftrace_check_for_weak_functions,jent_mod_init,btf_module_init,crypto_kdf108_init</cmdline>
  </os>
  <features>
    <acpi/>
    <apic/>
    <smm state="off"/>
    <vmport state="off"/>
    <!-- Without KVM, translated code counts against the job's memory. -->
    <tcg unless="kvm">
      <tb-cache unit="MiB">128</tb-cache>
    </tcg>
  </features>
  <cpu mode="${cpu_mode}" check="none" migratable="off">
    <topology sockets="${sockets}" cores="${cores}" threads="${threads}"/>
    <feature if="amd_threads" policy="require" name="topoext"/>
    <feature unless="kvm" policy="disable" name="la57"/>
    <!-- With these the kernel copies by the byte, which software emulation does slowly. -->
    <feature unless="kvm" policy="disable" name="erms"/>
    <feature unless="kvm" policy="disable" name="fsrm"/>
    <numa if="cells">
      <cell each="cells" id="${index}" cpus="${item2}" memory="${item3}" unit="MiB">
        <distances>
          <sibling each="item4" id="${index}" value="${item}"/>
        </distances>
      </cell>
    </numa>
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
    <!-- The window, which carries large reads, writes and output. No disk may come before it,
         here or on the bus. -->
    <disk type="file" device="disk" model="virtio-non-transitional">
      <driver name="qemu" type="raw" error_policy="report" queues="1" iommu="on"/>
      <source file="${channels}/window"/>
      <target dev="vda" bus="virtio"/>
      <address type="pci" bus="0" slot="4"/>
    </disk>
    <!-- For the job's temporary data. The guest encrypts it. -->
    <disk if="scratch" type="file" device="disk" model="virtio-non-transitional">
      <driver name="qemu" type="raw" cache="none" io="native" error_policy="report" queues="${queues}" iommu="on"/>
      <source file="${scratch}"/>
      <target dev="vdb" bus="virtio"/>
      <address type="pci" bus="0" slot="5"/>
    </disk>
  </devices>
  <!-- On cores of its own, the guest executes PAUSE and HLT without an exit. -->
  <qemu:commandline if="exclusive">
    <qemu:arg value="-overcommit"/>
    <qemu:arg value="cpu-pm=on"/>
  </qemu:commandline>
  <!-- Has libvirt ask for the CPU's features in one request, not in hundreds. -->
  <qemu:capabilities>
    <qemu:del capability="cpu-unavailable-features"/>
  </qemu:capabilities>
</domain>
