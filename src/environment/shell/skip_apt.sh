# The root filesystem has the packages that the next command may ask for, and the sandbox's user is root.
apt-get() { :; }
apt() { :; }
sudo() { eval "${*@Q}"; }
