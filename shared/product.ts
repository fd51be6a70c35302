import manifest from "../package.json" with { type: "json" };

export const PRODUCT_VERSION: string = manifest.version;

export const JOIN_PORT = 7439;
export const COORDINATOR_PORT = 7440;
export const AGENT_PORT = 7441;
export const PEER_PORT = 7442;

/** Marks the routes that kkctl makes. No routing daemon has this protocol number. */
export const ROUTE_PROTOCOL = 107;

/** An etcd that runs apart from the control planes: its unit, and the folder of its certificates and records. */
export const ETCD_UNIT = "kkctl-etcd.service";
export const ETCD_FOLDER = "/etc/kkctl-etcd";
export const ETCD_BOOTSTRAP = `${ETCD_FOLDER}/bootstrap.env`;
