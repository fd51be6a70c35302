import { labPlan, registryFields, startRegistry } from "../support/index.ts";
import { ONE_WAVE } from "./twenty-hosts.ts";

const MIRRORED = ["docker.io", "quay.io", "registry.k8s.io"];

/** Starts two mirrors. Each round's inputs name the other one and a new file, for `planOf` or for playbook.yaml. */
export async function mirrorPlans(lab) {
  const mirrors = [await startRegistry(lab), await startRegistry(lab)];
  const inputsOf = (round) => ({ mirror: mirrors[round % 2].host, content: `round ${round}` });

  async function planOf({ mirror, content }) {
    const spec = {
      containerd: {},
      registries: Object.fromEntries(mirrors.map((registry) => [registry.host, registryFields(registry)])),
      mirrors: Object.fromEntries(MIRRORED.map((name) => [name, [mirror]])),
      files: [
        { path: "/etc/site.conf", content },
        { path: "/etc/hosts", block: true, content: "10.99.0.1 kkctl.example.test\n" },
      ],
      packages: ["conntrack", "socat"],
      services: ["containerd"],
      rollout: ONE_WAVE,
    };
    return (await labPlan(lab, { spec })).path;
  }

  return { inputsOf, planOf };
}
