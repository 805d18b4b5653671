# shellcheck shell=sh
# Usage: place_modules.sh install|link|uninstall FOLDER MODULE...
# Copies the modules built in src/.libs to FOLDER, links it to those in ../ucx, or removes them.
# It leaves alone any file of the same name that is not ours.
set -eu
action=$1 folder=$2
shift 2

# The text is that of src/tools/module_mark.cpp.
is_ours() { grep -qF 'A module of the ucx-ze project' "$1"; }

if [ "$action" = uninstall ]; then
    for module; do
        for file in "$folder/$module.so" "$folder/$module.so.0" "$folder/$module.so.0.0.0"; do
            if [ ! -e "$file" ]; then
                continue
            elif is_ours "$file"; then
                rm -f "$file"
            else
                echo "Leaving $file, which is not a module of ucx-ze"
            fi
        done
    done
    exit
fi

if [ "$action" = link ]; then
    mkdir -p "$folder"
    for module; do
        if [ -e "$folder/$module.so" ] && ! is_ours "$folder/$module.so"; then
            echo "Leaving $folder/$module.so, which is not a module of ucx-ze"
        else
            ln -sf "../ucx/$module.so" "$folder/$module.so"
        fi
    done
    exit
fi

for module; do
    for file in "$folder/$module".so*; do
        if [ -e "$file" ] && ! is_ours "$file"; then
            echo "No module was installed: $file is not a module of ucx-ze." \
                "Configure with another --prefix and name its lib/ucx in UCX_PLUGIN_PATH," \
                "which UCX searches first; or remove that module." >&2
            exit 1
        fi
    done
done
mkdir -p "$folder"
for module; do
    echo "Installing $folder/$module.so.0"
    $INSTALL "src/.libs/$module.so.0.0.0" "$folder/$module.so.0.0.0"
    ln -sf "$module.so.0.0.0" "$folder/$module.so.0"
    ln -sf "$module.so.0.0.0" "$folder/$module.so"
done
