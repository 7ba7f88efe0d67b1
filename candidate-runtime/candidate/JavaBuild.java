import com.sun.source.tree.*;
import com.sun.source.util.JavacTask;
import java.io.*;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import java.util.jar.*;
import java.util.stream.*;
import javax.lang.model.element.Modifier;
import javax.tools.*;

/**
 * Compiles a program into OUTPUT/program.jar. Its arguments are OUTPUT ENTRYPOINT SOURCE...
 *
 * <p>A snapshot renames a single file, so unlike javac this lets a public class be in any file.
 */
public final class JavaBuild {
    private static final Path PROGRAM = Paths.get("/program");
    private static final Path CLASSES = Paths.get("/tmp/classes");

    public static void main(String[] arguments) throws Exception {
        Path output = Paths.get(arguments[0]);
        URI entrypoint = Paths.get(arguments[1]).toUri();
        List<Source> sources = new ArrayList<>();
        for (int i = 2; i < arguments.length; i++) {
            sources.add(new Source(Paths.get(arguments[i])));
        }
        List<Path> libraries = files(PROGRAM);
        libraries.removeIf(path -> !path.toString().endsWith(".jar"));
        Files.createDirectories(CLASSES);
        String classPath = CLASSES + libraries.stream().map(it -> ":" + it).collect(Collectors.joining());
        // Other packages are found from whichever directory above the entrypoint is their root.
        List<String> roots = new ArrayList<>();
        for (Path at = Paths.get(entrypoint).getParent(); at.startsWith(PROGRAM); at = at.getParent()) {
            roots.add(at.toString());
        }
        List<String> options = Arrays.asList("-proc:none", "-nowarn", "-encoding", "UTF-8",
                "-d", CLASSES.toString(), "-cp", classPath, "-sourcepath", String.join(":", roots));
        JavaCompiler compiler = ToolProvider.getSystemJavaCompiler();
        if (!compiler.getTask(null, null, null, options, null, sources).call()) {
            System.exit(1);
        }

        sources.removeIf(source -> !source.toUri().equals(entrypoint));
        JavacTask parser = (JavacTask) compiler.getTask(null, null, null, options, null, sources);
        String main = mainClass(parser.parse().iterator().next());
        if (main == null) {
            System.err.println(arguments[1] + ": error: no class has a main method");
            System.exit(1);
        }
        writeJar(output.resolve("program.jar"), main, libraries);
    }

    /** Of the file's classes with a main method: the public one, else Main, else the first. */
    private static String mainClass(CompilationUnitTree file) {
        List<String> found = new ArrayList<>();
        for (Tree declared : file.getTypeDecls()) {
            if (!(declared instanceof ClassTree)) {
                continue;
            }
            ClassTree type = (ClassTree) declared;
            if (type.getMembers().stream().anyMatch(JavaBuild::isMain)) {
                String name = type.getSimpleName().toString();
                boolean isPublic = type.getModifiers().getFlags().contains(Modifier.PUBLIC);
                if (isPublic) {
                    found = Collections.singletonList(name);
                    break;
                }
                found.add(name.equals("Main") ? 0 : found.size(), name);
            }
        }
        String prefix = file.getPackageName() == null ? "" : file.getPackageName() + ".";
        return found.isEmpty() ? null : prefix + found.get(0);
    }

    private static boolean isMain(Tree member) {
        if (!(member instanceof MethodTree) || !((MethodTree) member).getName().contentEquals("main")) {
            return false;
        }
        MethodTree method = (MethodTree) member;
        Stream<String> each = method.getParameters().stream().map(it -> it.getType().toString());
        String types = each.collect(Collectors.joining(","));
        // Newer JDKs also start a main without parameters.
        return method.getReturnType().toString().equals("void")
                && types.matches("((java\\.lang\\.)?String(\\[]|\\.\\.\\.))?");
    }

    /** The same classes give the same bytes. */
    private static void writeJar(Path path, String main, List<Path> libraries) throws IOException {
        Manifest manifest = new Manifest();
        Attributes attributes = manifest.getMainAttributes();
        attributes.put(Attributes.Name.MANIFEST_VERSION, "1.0");
        attributes.put(Attributes.Name.MAIN_CLASS, main);
        // The jar runs from a directory at the top of the program, wherever that is.
        Stream<String> links = libraries.stream().map(it -> "../" + PROGRAM.toUri().relativize(it.toUri()));
        attributes.put(Attributes.Name.CLASS_PATH, links.collect(Collectors.joining(" ")));
        try (JarOutputStream jar = new JarOutputStream(Files.newOutputStream(path))) {
            begin(jar, JarFile.MANIFEST_NAME);
            manifest.write(jar);
            for (Path file : files(CLASSES)) {
                begin(jar, CLASSES.relativize(file).toString());
                Files.copy(file, jar);
            }
        }
    }

    private static void begin(JarOutputStream jar, String name) throws IOException {
        JarEntry entry = new JarEntry(name);
        entry.setTime(0);
        jar.putNextEntry(entry);
    }

    private static List<Path> files(Path directory) throws IOException {
        try (Stream<Path> all = Files.walk(directory)) {
            return all.filter(Files::isRegularFile).sorted().collect(Collectors.toList());
        }
    }

    private static final class Source extends SimpleJavaFileObject {
        Source(Path path) {
            super(path.toUri(), Kind.SOURCE);
        }

        @Override
        public CharSequence getCharContent(boolean ignoreErrors) throws IOException {
            String text = new String(Files.readAllBytes(Paths.get(uri)), StandardCharsets.UTF_8);
            return text.startsWith("\uFEFF") ? text.substring(1) : text;
        }

        @Override
        public boolean isNameCompatible(String name, Kind kind) {
            // Such as module-info, which changes how a file is read.
            return !name.endsWith("-info") || super.isNameCompatible(name, kind);
        }
    }
}
