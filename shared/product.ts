import manifest from "../package.json" with { type: "json" };

export const PRODUCT_VERSION: string = manifest.version;

export const COORDINATOR_PORT = 7440;
export const AGENT_PORT = 7441;
