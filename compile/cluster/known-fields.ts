/**
 * The fields of the kubelet's and kube-proxy's configuration, of any release from 1.22 on, by the dotted path of their
 * parent. A field that is not a parent here, such as `featureGates`, may hold anything.
 */
export type KnownFields = Readonly<Partial<Record<string, readonly string[]>>>;

const words = (text: string): string[] => text.trim().split(/\s+/);

const LOGGING = words("flushFrequency format options sanitization verbosity vmodule");

export const KUBELET_FIELDS: KnownFields = {
  "": words(`
    address allowedUnsafeSysctls apiVersion authentication authorization cgroupDriver cgroupRoot cgroupsPerQOS
    clusterDNS clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxFiles containerLogMaxSize
    containerLogMaxWorkers containerLogMonitorInterval containerRuntimeEndpoint contentType cpuCFSQuota
    cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions cpuManagerReconcilePeriod crashLoopBackOff
    defaultPodSysctls enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler
    enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery
    enforceNodeAllocatable eventBurst eventRecordQPS evictionHard evictionMaxPodGracePeriod evictionMinimumReclaim
    evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod failCgroupV1 failSwapOn featureGates
    fileCheckFrequency hairpinMode healthzBindAddress healthzPort httpCheckFrequency imageGCHighThresholdPercent
    imageGCLowThresholdPercent imageMaximumGCAge imageMinimumGCAge imagePullCredentialsVerificationPolicy
    imageServiceEndpoint iptablesDropBit iptablesMasqueradeBit kernelMemcgNotification kind kubeAPIBurst kubeAPIQPS
    kubeReserved kubeReservedCgroup kubeletCgroups localStorageCapacityIsolation logging makeIPTablesUtilChains
    maxOpenFiles maxParallelImagePulls maxPods memoryManagerPolicy memoryReservationPolicy memorySwap
    memoryThrottlingFactor mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages
    nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir podPidsLimit podsPerCore port
    preloadedImagesVerificationAllowlist protectKernelDefaults providerID qosReserved readOnlyPort registerNode
    registerWithTaints registryBurst registryPullQPS reservedMemory reservedSystemCPUs resolvConf rotateCertificates
    runOnce runtimeRequestTimeout seccompDefault serializeImagePulls serverTLSBootstrap showHiddenMetricsForVersion
    shutdownGracePeriod shutdownGracePeriodByPodPriority shutdownGracePeriodCriticalPods singleProcessOOMKill
    staticPodPath staticPodURL staticPodURLHeader streamingConnectionIdleTimeout syncFrequency systemCgroups
    systemReserved systemReservedCgroup tlsCertFile tlsCipherSuites tlsCurvePreferences tlsMinVersion tlsPrivateKeyFile
    topologyManagerPolicy topologyManagerPolicyOptions topologyManagerScope tracing userNamespaces volumePluginDir
    volumeStatsAggPeriod`),
  authentication: words("anonymous webhook x509"),
  "authentication.anonymous": ["enabled"],
  "authentication.webhook": words("cacheTTL enabled"),
  "authentication.x509": ["clientCAFile"],
  authorization: words("mode webhook"),
  "authorization.webhook": words("cacheAuthorizedTTL cacheUnauthorizedTTL"),
  crashLoopBackOff: ["maxContainerRestartPeriod"],
  logging: LOGGING,
  memorySwap: ["swapBehavior"],
  tracing: words("endpoint samplingRatePerMillion"),
  userNamespaces: ["idsPerPod"],
};

export const KUBE_PROXY_FIELDS: KnownFields = {
  "": words(`
    apiVersion bindAddress bindAddressHardFail clientConnection clusterCIDR configSyncPeriod conntrack detectLocal
    detectLocalMode enableProfiling featureGates healthzBindAddress hostnameOverride iptables ipvs kind logging
    metricsBindAddress mode nftables nodePortAddresses oomScoreAdj portRange showHiddenMetricsForVersion udpIdleTimeout
    windowsRunAsService winkernel`),
  clientConnection: words("acceptContentTypes burst contentType kubeconfig qps"),
  conntrack: words("maxPerCore min tcpBeLiberal tcpCloseWaitTimeout tcpEstablishedTimeout udpStreamTimeout udpTimeout"),
  detectLocal: words("bridgeInterface interfaceNamePrefix"),
  iptables: words("localhostNodePorts masqueradeAll masqueradeBit minSyncPeriod syncPeriod"),
  ipvs: words("excludeCIDRs minSyncPeriod scheduler strictARP syncPeriod tcpFinTimeout tcpTimeout udpTimeout"),
  logging: LOGGING,
  nftables: words("masqueradeAll masqueradeBit minSyncPeriod syncPeriod"),
};
