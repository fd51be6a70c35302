export { checkRegistries } from "./check.ts";
export { registryModel } from "./model.ts";
export { proxyEnvironment, registryHostEntries, registryNetwork } from "./network.ts";
export { registrySecrets } from "./secrets.ts";
