import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { type Hop, hasLogin, NOWHERE_URL, plannedRoutes, urlOf } from "../../../shared/registry/model.ts";
import { yamlDocuments } from "../../core/encoding.ts";
import type { Plan } from "../../core/plan.ts";
import { fileStep } from "../../core/steps.ts";
import { tlsFileSteps, tlsPaths } from "../../registry/tls-files.ts";
import { mirroredFolder } from "./images.ts";

const REGISTRIES_FILE = "/etc/rancher/k3s/registries.yaml";
const TLS_FOLDER = "/etc/rancher/k3s/registry-certs";

/**
 * Steps that write registries.yaml and its certificates. k3s reads these only when it starts, so each restarts `unit`.
 * It tries the upstream after every endpoint, so an offline plan also needs `disable-default-registry-endpoint: true`
 * in its config.yaml.
 */
export function k3sRegistrySteps(plan: Plan, unit: string): Step[] {
  const model = plan.registryModel();
  const routes = [...plannedRoutes(model)];
  if (routes.length === 0) return [];
  const folder = mirroredFolder(plan.spec);
  const rewrite = folder && folder !== "rancher" && { "^rancher/(.*)": `${folder}/$1` };
  // A registry is listed as its own mirror too: nothing else makes k3s use plain HTTP, or keeps "*" off it.
  // As the last endpoint it is k3s's default one, which gets no rewrites.
  const mirrors = routes.map(([name, hops]) => {
    const endpoint = hops.length > 0 ? hops.map((hop) => urlOf(hop.endpoint)) : [NOWHERE_URL];
    return [name, { endpoint, ...(name === "docker.io" && rewrite && { rewrite }) }];
  });
  const contacted = routes.flatMap(([, hops]) => hops);
  const configs = contacted.map((hop) => [hop.endpoint.authority, configOf(hop)] as const);
  const text = yamlDocuments({
    mirrors: Object.fromEntries(mirrors),
    configs: Object.fromEntries(configs.filter(([, config]) => Object.keys(config).length > 0)),
  });
  const sensitive = contacted.some(({ endpoint }) => hasLogin(endpoint));
  const file = fileStep(REGISTRIES_FILE, text, { sensitive, source: plan.locate("registries") });
  return [...tlsFileSteps(model, TLS_FOLDER), file].map((step) => ({ ...step, restart: [unit] }));
}

function configOf({ endpoint, host }: Hop): object {
  const { username, password, identityToken, skipVerify } = endpoint;
  const { ca, clientCert, clientKey } = tlsPaths(endpoint, host, TLS_FOLDER);
  const tls = {
    ...(ca && { ca_file: ca }),
    ...(clientCert && { cert_file: clientCert, key_file: clientKey }),
    ...(skipVerify && { insecure_skip_verify: true }),
  };
  return {
    ...(hasLogin(endpoint) && { auth: identityToken ? { identity_token: identityToken } : { username, password } }),
    ...(Object.keys(tls).length > 0 && { tls }),
  };
}
