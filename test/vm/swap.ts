/** As installers leave one: it has GPT's type for swap, and a line in fstab. */
export const ADD_SWAP_PARTITION = `
  echo 'size=64MiB, type=swap' | sfdisk --quiet --append --no-reread --no-tell-kernel /dev/vda
  partx --update /dev/vda
  mkswap --quiet /dev/vda2
  echo '/dev/vda2 none swap sw 0 0' >>/etc/fstab`;

export async function activeSwap(host): Promise<string[]> {
  return (await host.output("swapon --noheadings --raw --show=NAME | sort")).match(/\S+/g) ?? [];
}
