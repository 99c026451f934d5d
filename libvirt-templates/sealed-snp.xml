<?xml version="1.0"?>
<!-- As sev-snp.xml. The measurement covers the kernel, and HOST_DATA is the manifest's digest. -->
<launchSecurity type="sev-snp" kernelHashes="yes">
  <cbitpos>${cbitpos}</cbitpos>
  <reducedPhysBits>${reduced_phys_bits}</reducedPhysBits>
  <policy>0x00030000</policy>
  <hostData>${host_data}</hostData>
</launchSecurity>
