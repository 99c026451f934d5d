<?xml version="1.0"?>
<!--
  A sealed job's guest: no console, no open network and no shared folder. On real hardware,
  sealed-snp.xml is added at the end. guest.xml describes the notation, and the parts that are alike.

  A change to <os> changes the measurement, and then no broker gives the guest a key.
  `parts` and `scratch_disks` are tables of a disk's name (${item}) and PCI slot (${item2}).
-->
<domain type="${domain_type}" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
  <name>${name}</name>
  <!-- What the test authority is told, in place of <launchSecurity>. -->
  <metadata if="emulated">
    <tee:launch xmlns:tee="urn:slurm-tee:emulated" policy="0x00030000" hostData="${host_data}"/>
  </metadata>
  <memory unit="MiB">${memory_mib}</memory>
  <vcpu placement="static" cpuset="${cpus}">${cpu_count}</vcpu>
  <cputune>
    <vcpupin each="cpus" vcpu="${index}" cpuset="${item}"/>
    <vcpusched if="exclusive" each="cpus" vcpus="${index}" scheduler="idle"/>
  </cputune>
  <numatune if="nodes">
    <memory mode="interleave" nodeset="${nodes}"/>
    <memnode each="cells" cellid="${index}" mode="preferred" nodeset="${item}"/>
  </numatune>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <loader if="firmware" type="rom" stateless="yes">${firmware}</loader>
    <kernel>${image}/vmlinuz</kernel>
    <initrd>${image}/initrd.img</initrd>
    <cmdline>${cmdline}</cmdline>
  </os>
  <features>
    <acpi/>
    <apic/>
    <smm state="off"/>
    <vmport state="off"/>
    <tcg unless="kvm">
      <tb-cache unit="MiB">128</tb-cache>
    </tcg>
  </features>
  <cpu mode="${sealed_cpu_mode}" check="none">
    <!-- The measurement covers the processor's signature, so the test authority must know it. -->
    <model if="emulated">EPYC-Milan</model>
    <topology sockets="${sockets}" cores="${cores}" threads="${threads}"/>
    <feature if="amd_threads" policy="require" name="topoext"/>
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
    <controller type="virtio-serial" index="0" model="virtio-non-transitional" ports="2">
      <driver iommu="on"/>
      <address type="pci" bus="0" slot="2"/>
    </controller>
    <channel type="unix">
      <source mode="connect" path="${channels}/tee.sealed"/>
      <target type="virtio" name="tee.sealed"/>
    </channel>
    <!-- Only on several nodes. It carries WireGuard, and the job can't reach it. -->
    <interface if="network" type="user">
      <ip family="ipv4" address="${network}" prefix="24"/>
      <model type="virtio-non-transitional"/>
      <driver iommu="on"/>
      <rom enabled="no"/>
      <address type="pci" bus="0" slot="3"/>
    </interface>
    <!-- The files come as descriptors, which the job's user has opened. -->
    <disk each="parts" type="file" device="disk" model="virtio-non-transitional">
      <driver name="qemu" type="raw" error_policy="report" queues="1" iommu="on"/>
      <source file="/dev/null" fdgroup="part-${index}"/>
      <target dev="${item}" bus="virtio"/>
      <readonly/>
      <address type="pci" bus="0" slot="${item2}"/>
    </disk>
    <disk each="scratch_disks" type="file" device="disk" model="virtio-non-transitional">
      <driver name="qemu" type="raw" cache="none" io="native" error_policy="report" queues="${queues}" iommu="on"/>
      <source file="${scratch}"/>
      <target dev="${item}" bus="virtio"/>
      <address type="pci" bus="0" slot="${item2}"/>
    </disk>
  </devices>
  <qemu:commandline if="exclusive">
    <qemu:arg value="-overcommit"/>
    <qemu:arg value="cpu-pm=on"/>
  </qemu:commandline>
  <!-- Has libvirt ask for the CPU's features in one request, not in hundreds. -->
  <qemu:capabilities>
    <qemu:del capability="cpu-unavailable-features"/>
  </qemu:capabilities>
</domain>
