export { registryModel } from "./model.ts";
export { proxyEnvironment, registryHostEntries, registryNetwork } from "./network.ts";
