export { registryModel } from "./model.ts";
export { networkFor, proxyEnvironment, registryHostEntries, registryNetwork } from "./network.ts";
