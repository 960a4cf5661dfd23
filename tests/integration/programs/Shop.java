/** Prints "ready" when its methods have been compiled, and goes on for ever. */
public class Shop {
  static long sum;

  static long addUp(int count) {
    long total = 0;
    for (int number = 0; number < count; number++) total += total * 31 + number;
    return total;
  }

  static void checkOut(int count) {
    sum += addUp(count);
  }

  public static void main(String[] words) {
    for (int round = 0; round < 100_000; round++) checkOut(100);
    System.out.println("ready");
    while (true) checkOut(1_000_000);
  }
}
