import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parseDocument } from "yaml";
import { downloadsFolder } from "../lab/cache/downloads.ts";
import { busyboxImage, kubernetesImages } from "../lab/cache/images.ts";
import { aptRepository } from "../lab/cache/packages.ts";
import { rootLayers, runtimeVersions } from "../lab/cache/rootfs.ts";
import { ask, operatorSide, startOwner } from "../lab/owner.ts";
import { VERSIONS } from "../lab/versions.ts";
import { KKCTL, show } from "./show.ts";

const EXAMPLE = "examples/lab-cluster.yaml";
const KUBECTL = ["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf"];

const whatToTry = (plan: string): string => `
The hosts are still up. Edit ${plan}, then try:
  npm run -s lab -- run node dist/kkctl.mjs diff ${plan}
  npm run -s lab -- run node dist/kkctl.mjs apply ${plan}
  npm run -s lab -- exec cp1 ${KUBECTL.join(" ")} get pods -A
  npm run -s lab -- off w2    # and \`up w2\`
  npm run -s lab -- down      # removes it all`;

async function writePlan(path: string): Promise<void> {
  const { containerd, runc, cniPlugins } = await runtimeVersions();
  const plan = parseDocument(await readFile(EXAMPLE, "utf8"));
  plan.setIn(["spec", "containerd", "version"], containerd);
  plan.setIn(["spec", "containerd", "runcVersion"], runc);
  plan.setIn(["spec", "kubernetes", "network", "cniVersion"], cniPlugins);
  await writeFile(path, plan.toString());
}

export async function clusterDemo(keep: boolean): Promise<void> {
  // Built here, where their progress shows.
  await Promise.all([rootLayers("bare"), aptRepository()]);
  await Promise.all([kubernetesImages(VERSIONS.kubernetes), busyboxImage(), downloadsFolder()]);
  const absent = await ask("operator").then(
    () => new Error("a lab is up already. Remove it with `npm run lab -- down`."),
    (error: unknown) => error,
  );
  await startOwner(absent);
  const plan = join((await ask("operator")).dir, "plan.yaml");
  try {
    await writePlan(plan);
    await ask("serveCluster");
    for (const name of ["cp1", "w1", "w2"]) console.log(`booted ${name} at ${await ask("up", name, {})}`);
    const { entry, env } = await operatorSide();
    await show(`kkctl apply ${plan} --yes`, [...entry, ...KKCTL, "apply", plan, "--yes"], env);
    await show("kkctl status", [...entry, ...KKCTL, "status"], env);
    await show("kubectl get nodes -o wide", [
      ...(await ask("hostEntry", "cp1", {})),
      ...KUBECTL,
      "get",
      "nodes",
      "-o",
      "wide",
    ]);
  } finally {
    if (keep) console.log(whatToTry(plan));
    else await ask("down");
  }
}
