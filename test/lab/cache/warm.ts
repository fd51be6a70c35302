import { whyNoLab } from "../machine.ts";
import { say } from "../shell.ts";
import { KUBEADM_VERSIONS, VERSIONS } from "../versions.ts";
import { kubeadmPath } from "./binaries.ts";
import { NATS_SERIES, natsServerPath, registryPath } from "./debian.ts";
import { downloadsFolder } from "./downloads.ts";
import { busyboxImage, kubernetesImages } from "./images.ts";
import { aptRepository, rpmRepository } from "./packages.ts";
import { rootLayers, VARIANT_NAMES } from "./rootfs.ts";
import { virtualLayers } from "./virtual.ts";

async function warmServers(): Promise<void> {
  for (const series of NATS_SERIES) await natsServerPath(series);
  await registryPath();
  for (const version of KUBEADM_VERSIONS) await kubeadmPath(version);
}

async function warmHosts(): Promise<void> {
  for (const variant of VARIANT_NAMES) await rootLayers(variant);
  await virtualLayers("amd64", "bare");
  await aptRepository();
  await rpmRepository();
}

/** Builds what the tests will ask for, so that none of them spends its time-out on it. */
export async function warmCache(kubernetes: string[]): Promise<void> {
  const obstacle = whyNoLab();
  if (obstacle) {
    say(`no hosts here: ${obstacle}`);
    await warmServers().catch((error: Error) => say(`tests that need a server will fail: ${error.message}`));
    return;
  }
  await Promise.all([warmServers(), warmHosts()]);
  await busyboxImage();
  for (const version of [VERSIONS.kubernetes, VERSIONS.shimKubernetes, ...kubernetes]) {
    await kubernetesImages(version);
    await downloadsFolder([version]);
  }
}
