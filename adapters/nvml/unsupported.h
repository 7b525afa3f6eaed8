/* The calls that only real hardware can answer. Without them, a caller would hear that its driver
 * is too old, which few are ready for. */
#ifndef FE_NVML_UNSUPPORTED_H
#define FE_NVML_UNSUPPORTED_H

/* clang-format off */
/* Each follows "nvmlDeviceGet". */
#define UNSUPPORTED_QUERIES(X) \
  X(APIRestriction) X(AccountingBufferSize) X(AccountingMode) X(AccountingPids) \
  X(AccountingStats) X(AccountingStats_v2) X(AdaptiveClockInfoStatus) X(AddressingMode) \
  X(ApplicationsClock) X(Attributes_v2) X(AutoBoostedClocksEnabled) X(BAR1MemoryInfo) X(BoardId) \
  X(BoardPartNumber) X(Brand) X(BridgeChipInfo) X(BusType) X(C2cModeInfoV) X(Capabilities) \
  X(ClkMonStatus) X(Clock) X(ClockInfo) X(ClockOffsets) X(CoolerInfo) X(CurrPcieLinkGeneration) \
  X(CurrPcieLinkWidth) X(CurrentClockFreqs) X(CurrentClocksEventReasons) \
  X(CurrentClocksThrottleReasons) X(DecoderUtilization) X(DefaultApplicationsClock) \
  X(DefaultEccMode) X(DetailedEccErrors) X(DeviceHandleFromMigDeviceHandle) X(DisplayActive) \
  X(DisplayMode) X(DriverModel) X(DriverModel_v2) X(DynamicPstatesInfo) X(EccMode) \
  X(EncoderCapacity) X(EncoderSessions) X(EncoderStats) X(EncoderUtilization) \
  X(EnforcedPowerLimit) X(FanControlPolicy_v2) X(FanSpeed) X(FanSpeedRPM) X(FanSpeed_v2) \
  X(FieldValues) X(GpuFabricInfo) X(GpuMaxPcieLinkGeneration) X(GpuOperationMode) \
  X(HandleBySerial) X(HandleByUUIDV) X(InforomImageVersion) X(IrqNum) X(JpgUtilization) \
  X(MarginTemperature) X(MaxClockInfo) X(MaxCustomerBoostClock) X(MaxMigDeviceCount) \
  X(MaxPcieLinkGeneration) X(MaxPcieLinkWidth) X(MemoryAffinity) X(MemoryBusWidth) \
  X(MemoryErrorCounter) X(MigDeviceHandleByIndex) X(MigMode) X(MinMaxClockOfPState) \
  X(MinMaxFanSpeed) X(ModuleId) X(MultiGpuBoard) X(NumFans) X(NumGpuCores) X(NumaNodeId) \
  X(NvLinkCapability) X(NvLinkErrorCounter) X(NvLinkInfo) X(NvLinkRemoteDeviceType) \
  X(NvLinkRemotePciInfo_v2) X(NvLinkState) X(NvLinkUtilizationControl) \
  X(NvLinkUtilizationCounter) X(NvLinkVersion) X(OfaUtilization) X(P2PStatus) X(PciInfoExt) \
  X(PcieLinkMaxSpeed) X(PcieReplayCounter) X(PcieSpeed) X(PcieThroughput) X(PerformanceModes) \
  X(PerformanceState) X(PersistenceMode) X(PlatformInfo) X(PowerManagementDefaultLimit) \
  X(PowerManagementLimit) X(PowerManagementLimitConstraints) X(PowerManagementMode) \
  X(PowerSource) X(PowerState) X(PowerUsage) X(ProcessesUtilizationInfo) X(RemappedRows) \
  X(RemappedRows_v2) X(RepairStatus) X(RetiredPages) X(RetiredPagesPendingStatus) \
  X(RetiredPages_v2) X(RowRemapperHistogram) X(RunningProcessDetailList) X(Samples) X(Serial) \
  X(SupportedClocksEventReasons) X(SupportedClocksThrottleReasons) X(SupportedEventTypes) \
  X(SupportedGraphicsClocks) X(SupportedMemoryClocks) X(SupportedPerformanceStates) \
  X(TargetFanSpeed) X(Temperature) X(TemperatureThreshold) X(TemperatureV) X(ThermalSettings) \
  X(TopologyCommonAncestor) X(TopologyNearestGpus) X(TotalEccErrors) X(TotalEnergyConsumption) \
  X(VbiosVersion) X(ViolationStatus) X(VirtualizationMode)

/* Each follows "nvml". */
#define UNSUPPORTED_CALLS(X) \
  X(DeviceOnSameBoard) X(DeviceRegisterEvents) X(DeviceResetApplicationsClocks) \
  X(DeviceResetGpuLockedClocks) X(DeviceResetMemoryLockedClocks) X(DeviceSetApplicationsClocks) \
  X(DeviceSetComputeMode) X(DeviceSetGpuLockedClocks) X(DeviceSetMemoryLockedClocks) \
  X(DeviceSetPersistenceMode) X(DeviceSetPowerManagementLimit) X(EventSetCreate) \
  X(GpmQueryDeviceSupport) X(SystemGetConfComputeSettings) X(SystemGetConfComputeState) \
  X(SystemGetDriverBranch)
/* clang-format on */

#endif
