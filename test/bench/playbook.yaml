# The same work as the plan in mirror-plan.ts, on files of its own, so that neither side undoes the other's.
- hosts: all
  gather_facts: false
  vars:
    registries: [a.example.test, b.example.test, c.example.test]
  tasks:
    - ansible.builtin.blockinfile:
        path: /etc/hosts
        block: 10.99.0.1 ansible.example.test
    - ansible.builtin.apt:
        name: [conntrack, socat]
    - ansible.builtin.file:
        path: /etc/containerd/certs.d/{{ item }}
        state: directory
      loop: "{{ registries }}"
    - ansible.builtin.copy:
        dest: /etc/containerd/certs.d/{{ item }}/hosts.toml
        content: |
          server = "https://{{ item }}"
          [host."http://{{ mirror }}"]
          capabilities = ["pull", "resolve"]
      loop: "{{ registries }}"
    - ansible.builtin.copy:
        dest: /etc/site-ansible.conf
        content: "{{ content }}"
    - ansible.builtin.systemd:
        name: containerd
        enabled: true
        state: started
