import { expect, test } from "vitest";
import { ownFileSystems } from "./mounts.ts";

test("each local disk is flushed once, and no share or volume of a pod", () => {
  const table = `25 1 0:23 / / rw shared:1 - overlay overlay rw
26 25 0:24 / /proc rw - proc proc rw
27 25 8:2 / /var rw shared:2 master:1 - xfs /dev/sda2 rw
28 25 8:17 / /big\\040disk rw - ext4 /dev/sdb1 rw
29 27 8:17 /containerd /var/lib/containerd rw - ext4 /dev/sdb1 rw
30 25 0:50 / /home rw - nfs4 files:/home rw
31 27 252:0 / /var/lib/kubelet/plugins/kubernetes.io/csi/rbd/1/globalmount rw - ext4 /dev/rbd0 rw
32 27 252:0 / /var/lib/kubelet/pods/2/volumes/kubernetes.io~csi/data/mount rw - ext4 /dev/rbd0 rw
33 27 252:0 /a /var/lib/kubelet/pods/2/volume-subpaths/data/db/0 rw - ext4 /dev/rbd0 rw
`;
  expect(ownFileSystems(table)).toEqual(["/", "/var", "/big disk"]);
});
